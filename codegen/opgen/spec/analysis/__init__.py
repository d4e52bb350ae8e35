"""From parsed YAML to the checked model: one module for each group of keys."""
