"""What ops.yaml gives `opgen test`: valid inputs, and plain-torch versions of the ops."""
