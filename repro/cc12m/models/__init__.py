"""The captioner, the dual encoder, and the pretrained models that compute their inputs."""
