"""The private APIs of torch with which calls are seen as they happen."""
