"""Settings, errors, messages and the other small modules that every layer uses. Importing them is quick."""
