"""Installs the stand-in in a program that a test has started."""

import standin

standin.install()
