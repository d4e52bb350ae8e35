"""What every generated package needs at run time. It imports only torch."""
