"""`opgen test`: the checks that follow from an ops.yaml, run on the built ops."""
