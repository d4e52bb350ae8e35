namespace: myops

ops:
  - func: box_pool(Tensor input, Tensor boxes, SymInt size, Tensor? scale=None) -> Tensor output
    doc: Pool each box.
    structured: true
    dtypes: [float32, float64]
    tensors:
      input: T[N, C, H, W]
      boxes: T[K, 5] | float32[K, 5]
      scale: T[(C + 1) // 2]
      output: zeros(T[K, C, size, size])
    require: [size > 0]
    autocast: {policy: fp32, output: input}
    derivatives:
      input: grad.sum([0, 2, 3], keepdim=True).expand(N, C, H, W) / (H * W)
      boxes, scale: non_differentiable
    tangents:
      output: box_pool(input_t, boxes, size, scale)
    batchable: [K]
