"""`opgen.watch`: checks the calls that a program really makes."""
