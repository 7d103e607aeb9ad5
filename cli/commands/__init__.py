"""A file per subcommand, each with EXAMPLES, add_arguments and run. Its docstring is its help."""
