"""The version has a module of its own, so that the lowest layers can read it without importing the public names."""

VERSION = "0.1.0"
