"""The command line and the Textual console. All logic lies in the package `lastgood`."""
