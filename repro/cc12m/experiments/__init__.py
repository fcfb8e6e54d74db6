"""The paper's five tables, the scales that they run at, and the pipeline that they share."""
