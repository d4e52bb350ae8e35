def unused(*args, **kwargs):
    raise NotImplementedError("only the schemas of these ops are tested")
