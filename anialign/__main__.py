"""`python -m anialign`."""

from anialign.cli import main

main()
