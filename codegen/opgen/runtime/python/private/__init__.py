"""The APIs that torch doesn't promise to keep, by subject. No other module uses one."""
