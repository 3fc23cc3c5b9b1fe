"""Run the command line as ``python -m bigpca``."""

from bigpca.cli import main

if __name__ == "__main__":
    main()
