"""The file format of saved results, its migrations, and ``ml.load``."""
