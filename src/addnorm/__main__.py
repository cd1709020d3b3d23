"""The entry point of `python -m addnorm`."""

from addnorm.cli.main import main

if __name__ == "__main__":
    main()
