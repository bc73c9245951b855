"""One module a subcommand, each exposing `command`."""
