"""`python -m qref`."""

from qref.cli import main

main()
