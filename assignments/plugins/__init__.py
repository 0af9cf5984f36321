"""The preprocessors and the hook that nbgrader_config.py adds to nbgrader."""
