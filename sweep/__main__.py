"""`python -m sweep`, for where the command is not on the PATH, as in a batch job."""

from sweep.cli import main

main()
