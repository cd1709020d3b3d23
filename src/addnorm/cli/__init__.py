"""The command line. Heavy imports wait inside the commands, so `--help` is quick."""
