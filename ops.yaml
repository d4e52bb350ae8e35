# yaml-language-server: $schema=csrc/generated/ops.schema.json
namespace: opgen_vision
kernel_api: stable

ops:
  - func: nms(Tensor boxes, Tensor scores, float iou_threshold) -> Tensor keep
    doc: |
      Drop each box that overlaps a kept box of a higher score by more than `iou_threshold`.

      Boxes are (x1, y1, x2, y2). Returns the indices of the others, best first.
    dtypes: {"T, S": &floats [float32, float64, float16, bfloat16]}
    tensors: &suppression
      boxes: T[N, 4]
      scores: S[N]
      keep: int64[dynamic(N)]
    autocast: fp32
    reference: opgen_vision._testing.reference:nms
    samples: opgen_vision._testing.samples:nms
    onnx: opgen_vision._onnx:nms

  - func: batched_nms(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold) -> Tensor keep
    doc: Like `nms`, but only boxes with equal `idxs` compete.
    dispatch: {CPU: opgen_vision::cpu::batched_nms, CUDA: opgen_vision::cuda::batched_nms}
    dtypes: {"T, S": *floats}
    tensors: {<<: *suppression, idxs: "I[N]"}
    autocast: fp32
    reference: opgen_vision._testing.reference:batched_nms
    samples: opgen_vision._testing.samples:batched_nms
    onnx: opgen_vision._onnx:batched_nms

  - func: roi_align(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale=1.0,
      int sampling_ratio=-1, bool aligned=False) -> Tensor output
    doc: Average bilinear samples over a grid of bins in each box.
    <<: &pooling
      structured: true
      dtypes: *floats
      tensors: &bins
        input: T[N, C, H, W]
        boxes: T[K, 5] | float32[K, 5]
        output: T[K, C, *output_size]
      require: &has_bins output_size[0] > 0 and output_size[1] > 0
      strided: [input]
      autocast: {policy: none, args: {boxes: fp32}}
      batchable: [C, K]
    derivatives:
      input: _roi_align_backward(grad, boxes, N, H, W, spatial_scale, sampling_ratio, aligned)
      boxes: non_differentiable
    tangents: auto
    reference: opgen_vision._testing.reference:roi_align
    samples: opgen_vision._testing.samples:roi_align
    onnx: opgen_vision._onnx:roi_align

  - func: _roi_align_backward(Tensor d_output, Tensor boxes, SymInt N, SymInt H, SymInt W,
      float spatial_scale, int sampling_ratio, bool aligned) -> Tensor d_input
    dispatch: {CPU: opgen_vision::cpu::roi_align_backward, CUDA: opgen_vision::cuda::roi_align_backward}
    <<: &spreading
      structured: true
      dtypes: *floats
      tensors: &bins_backward
        d_output: T[K, C, PH, PW]
        boxes: T[K, 5] | float32[K, 5]
        d_input: T[N, C, H, W]
      batchable: [C]
      shardable: [K]
    derivatives:
      d_output: roi_align(grad, boxes, [PH, PW], spatial_scale, sampling_ratio, aligned)
      boxes: non_differentiable
    tangents: auto
    samples: opgen_vision._testing.samples:roi_align_backward

  - func: roi_pool(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale=1.0)
      -> (Tensor output, Tensor argmax)
    doc: Take the maximum over a grid of bins in each box. `argmax` is y * W + x, or -1.
    <<: *pooling
    tensors: {<<: *bins, argmax: "int32[K, C, *output_size]"}
    derivatives: &from_argmax
      input: _roi_pool_backward(grad, boxes, argmax, N, H, W)
      boxes: non_differentiable
    tangents: auto
    reference: opgen_vision._testing.reference:roi_pool
    samples: opgen_vision._testing.samples:roi_pool
    onnx: opgen_vision._onnx:roi_pool

  # For calls that need no gradient: argmax is half of what roi_pool writes.
  - func: _roi_pool_values(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale)
      -> Tensor output
    dispatch: {CPU: opgen_vision::cpu::roi_pool_values, CUDA: opgen_vision::cuda::roi_pool_values}
    <<: *pooling
    derivatives:
      input: _roi_pool_backward(grad, boxes, roi_pool(input, boxes, output_size, spatial_scale)[1],
        N, H, W)
      boxes: non_differentiable
    tangents: auto
    reference: opgen_vision._testing.reference:roi_pool_values
    samples: opgen_vision._testing.samples:roi_pool
    onnx: opgen_vision._onnx:roi_pool_values

  - func: _roi_pool_backward(Tensor d_output, Tensor boxes, Tensor argmax, SymInt N, SymInt H,
      SymInt W) -> Tensor d_input
    dispatch: {CPU: opgen_vision::cpu::roi_pool_backward, CUDA: opgen_vision::cuda::roi_pool_backward}
    <<: *spreading
    nondeterministic: [CUDA]
    tensors: {<<: *bins_backward, argmax: "int32[K, C, PH, PW]"}
    derivatives:
      d_output: _roi_pool_gather(grad, boxes, argmax)
      boxes: non_differentiable
    tangents: auto
    samples: opgen_vision._testing.samples:roi_pool_backward

  - func: _roi_pool_gather(Tensor input, Tensor boxes, Tensor argmax) -> Tensor output
    dispatch: {CPU: opgen_vision::cpu::roi_pool_gather, CUDA: opgen_vision::cuda::roi_pool_gather}
    structured: true
    dtypes: *floats
    tensors: {<<: *bins, argmax: "int32[K, C, PH, PW]", output: "T[K, C, PH, PW]"}
    derivatives: *from_argmax
    tangents: auto
    batchable: [C, K]
    samples: opgen_vision._testing.samples:roi_pool_gather

  - func: ps_roi_align(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale=1.0,
      int sampling_ratio=-1) -> Tensor output
    doc: Like an aligned `roi_align`, but each bin reads channels of its own.
    <<: &position_sensitive
      <<: *pooling
      tensors: {<<: *bins, output: "T[K, C // prod(output_size), *output_size]"}
      require: [*has_bins, C % prod(output_size) == 0]
      batchable: [K]
    derivatives:
      input: _ps_roi_align_backward(grad, boxes, N, H, W, spatial_scale, sampling_ratio)
      boxes: non_differentiable
    tangents: auto
    reference: opgen_vision._testing.reference:ps_roi_align
    samples: opgen_vision._testing.samples:ps_roi_align

  - func: _ps_roi_align_backward(Tensor d_output, Tensor boxes, SymInt N, SymInt H, SymInt W,
      float spatial_scale, int sampling_ratio) -> Tensor d_input
    dispatch:
      CPU: opgen_vision::cpu::ps_roi_align_backward
      CUDA: opgen_vision::cuda::ps_roi_align_backward
    <<: &position_sensitive_backward
      structured: true
      nondeterministic: [CUDA]
      dtypes: *floats
      tensors: {<<: *bins_backward, d_input: "T[N, C * PH * PW, H, W]"}
      shardable: [K]
    derivatives:
      d_output: ps_roi_align(grad, boxes, [PH, PW], spatial_scale, sampling_ratio)
      boxes: non_differentiable
    tangents: auto
    samples: opgen_vision._testing.samples:ps_roi_align_backward

  - func: ps_roi_pool(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale=1.0)
      -> Tensor output
    doc: Average the pixels of a grid of bins in each box. Each bin reads channels of its own.
    <<: *position_sensitive
    derivatives:
      input: _ps_roi_pool_backward(grad, boxes, N, H, W, spatial_scale)
      boxes: non_differentiable
    tangents: auto
    reference: opgen_vision._testing.reference:ps_roi_pool
    samples: opgen_vision._testing.samples:ps_roi_pool

  - func: _ps_roi_pool_backward(Tensor d_output, Tensor boxes, SymInt N, SymInt H, SymInt W,
      float spatial_scale) -> Tensor d_input
    dispatch:
      CPU: opgen_vision::cpu::ps_roi_pool_backward
      CUDA: opgen_vision::cuda::ps_roi_pool_backward
    <<: *position_sensitive_backward
    derivatives:
      d_output: ps_roi_pool(grad, boxes, [PH, PW], spatial_scale)
      boxes: non_differentiable
    tangents: auto
    samples: opgen_vision._testing.samples:ps_roi_pool_backward

  - func: deform_conv2d(Tensor input, Tensor offset, Tensor weight, Tensor? bias=None, int[2] stride=1,
      int[2] padding=0, int[2] dilation=1, Tensor? mask=None) -> Tensor output
    doc: |
      A convolution whose taps are moved by `offset` and scaled by `mask`.

      There are C // CG groups, and P // (2 * KH * KW) offset groups. Offsets are (y, x) pairs.
    <<: &convolution
      structured: true
      dtypes: *floats
      require:
        - min(stride[0], stride[1], dilation[0], dilation[1]) > 0 and min(padding[0], padding[1]) >= 0
        - C > 0 and CG > 0 and C % CG == 0 and O % (C // CG) == 0
        # torchvision's callers look for the first words of these messages.
        - condition: KH * KW > 0 and P > 0 and P % (2 * KH * KW) == 0 and C % (P // (2 * KH * KW)) == 0
          message: the shape of the offset tensor doesn't suit the weight and the input
        - condition: mask is None or M == P // 2
          message: mask.shape[1] is not valid
        - OH == (H + 2 * padding[0] - dilation[0] * (KH - 1) - 1) // stride[0] + 1
        - OW == (W + 2 * padding[1] - dilation[1] * (KW - 1) - 1) // stride[1] + 1
        - weight.dtype == input.dtype  # after the shapes, as in torchvision
    tensors:
      <<: &taps
        input: T[N, C, H, W]
        offset: T[N, P, OH, OW]
        weight: F[O, CG, KH, KW]
        mask: T[N, M, OH, OW]
      bias: F[O]
      output: T[N, O, OH, OW]
    strided: [input, weight]
    autocast: {policy: fp32, output: input}
    derivatives:
      input, offset, weight, mask: _deform_conv2d_backward(grad, input, offset, weight, mask, stride,
        padding, dilation, [needs_grad(input), needs_grad(offset), needs_grad(weight), needs_grad(mask)])
      bias: grad.sum([0, 2, 3])
    tangents:
      output: _deform_conv2d_jvp(input, offset, weight, mask, stride, padding, dilation,
        input_t, offset_t, weight_t, mask_t, bias_t)
    batchable: [N]
    reference: opgen_vision._testing.reference:deform_conv2d
    samples: opgen_vision._testing.samples:deform_conv2d
    onnx: opgen_vision._onnx:deform_conv2d
    flops: 2 * N * O * OH * OW * CG * KH * KW
    test: {sizes: {CG: 24, OH: 40, OW: 50}}  # more columns than the CPU kernel holds at once

  - func: _deform_conv2d_backward(Tensor d_output, Tensor input, Tensor offset, Tensor weight,
      Tensor? mask, int[2] stride, int[2] padding, int[2] dilation, bool[4] needs)
      -> (Tensor? d_input, Tensor? d_offset, Tensor? d_weight, Tensor? d_mask)
    dispatch:
      CPU: opgen_vision::cpu::deform_conv2d_backward
      CUDA: opgen_vision::cuda::deform_conv2d_backward
    <<: *convolution
    nondeterministic: [CUDA]
    tensors:
      <<: *taps
      d_output: T[N, O, OH, OW]
      d_input: T[N, C, H, W] if needs[0] else None
      d_offset: like(offset) if needs[1] else None
      d_weight: T[O, CG, KH, KW] if needs[2] else None
      d_mask: like(mask) if needs[3] else None
    strided: [d_output, input, weight]
    shardable: [N]
    # One product for the weight's gradient, and one that the other three share.
    flops: 2 * N * O * OH * OW * CG * KH * KW
      * ((1 if needs[2] else 0) + (1 if needs[0] or needs[1] or needs[3] else 0))
    derivatives:
      d_output: _deform_conv2d_jvp(input, offset, weight, mask, stride, padding, dilation,
        grad_d_input, grad_d_offset, grad_d_weight, grad_d_mask, None)
      # A Hessian is symmetric, so this product is the one that the tangents need too.
      input, offset, weight, mask: _deform_conv2d_backward_jvp(d_output, input, offset, weight, mask,
        stride, padding, dilation, grad_d_input, grad_d_offset, grad_d_weight, grad_d_mask, None)
    tangents:
      d_input, d_offset, d_weight, d_mask: _deform_conv2d_backward_jvp(d_output, input, offset, weight,
        mask, stride, padding, dilation, input_t, offset_t, weight_t, mask_t, d_output_t)
    samples: opgen_vision._testing.samples:deform_conv2d_backward

  - func: _deform_conv2d_jvp(Tensor input, Tensor offset, Tensor weight, Tensor? mask, int[2] stride,
      int[2] padding, int[2] dilation, Tensor? input_t, Tensor? offset_t, Tensor? weight_t,
      Tensor? mask_t, Tensor? bias_t) -> Tensor
    dispatch: {CompositeImplicitAutograd: "opgen_vision._deform_tangents:forward_jvp"}
    samples: opgen_vision._testing.samples:deform_conv2d_jvp

  - func: _deform_conv2d_backward_jvp(Tensor d_output, Tensor input, Tensor offset, Tensor weight,
      Tensor? mask, int[2] stride, int[2] padding, int[2] dilation, Tensor? input_t, Tensor? offset_t,
      Tensor? weight_t, Tensor? mask_t, Tensor? d_output_t) -> (Tensor, Tensor, Tensor, Tensor)
    dispatch: {CompositeImplicitAutograd: "opgen_vision._deform_tangents:backward_jvp"}
    samples: opgen_vision._testing.samples:deform_conv2d_backward_jvp
