"""Turns the model into text. Each module makes one kind of output."""
