"""One folder for each kind of code that a program can become."""
