"""From a checkpoint to a folder that is ready to upload."""
