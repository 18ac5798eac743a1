"""Running the suite: on a kernel, in workers, on an export, or on a checkpoint."""
