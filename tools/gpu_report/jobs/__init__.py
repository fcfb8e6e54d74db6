"""The code that runs in the report's subprocesses."""
