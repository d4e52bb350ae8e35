"""The private APIs of torch that only the checks use. The runtime has its own."""
