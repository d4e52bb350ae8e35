"""Text to trees: the YAML document, schemas and expressions. No meaning is given here."""
