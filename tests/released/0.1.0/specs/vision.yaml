# yaml-language-server: $schema=csrc/generated/ops.schema.json
namespace: opgen_vision
kernel_api: stable

ops:
  - func: nms(Tensor boxes, Tensor scores, float iou_threshold) -> Tensor keep
    doc: |
      Drop each box that overlaps a kept box of a higher score by more than `iou_threshold`.

      Boxes are (x1, y1, x2, y2). Returns the indices of the others, best first.
    dtypes: {"T, S": &floats [float32, float64, float16, bfloat16]}
    tensors:
      boxes: T[N, 4]
      scores: S[N]
      keep: int64[dynamic(N)]
    autocast: fp32
    reference: opgen_vision._testing.reference:nms
    samples: opgen_vision._testing.samples:nms

  - func: batched_nms(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold) -> Tensor keep
    doc: Like `nms`, but only boxes with equal `idxs` compete.
    dispatch: {CPU: opgen_vision::cpu::batched_nms, CUDA: opgen_vision::cuda::batched_nms}
    dtypes: {"T, S": *floats}
    tensors:
      boxes: T[N, 4]
      scores: S[N]
      idxs: I[N]
      keep: int64[dynamic(N)]
    autocast: fp32
    reference: opgen_vision._testing.reference:batched_nms
    samples: opgen_vision._testing.samples:batched_nms

  - func: >-
      roi_align(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale=1.0,
      int sampling_ratio=-1, bool aligned=False) -> Tensor output
    doc: Average bilinear samples over a grid of bins in each box.
    structured: true
    dtypes: *floats
    tensors:
      input: T[N, C, H, W]
      boxes: T[K, 5] | float32[K, 5]
      output: T[K, C, *output_size]
    require: &has_bins output_size[0] > 0 and output_size[1] > 0
    strided: [input]
    autocast: &boxes_in_fp32 {policy: none, args: {boxes: fp32}}
    derivatives:
      input: _roi_align_backward(grad, boxes, N, H, W, spatial_scale, sampling_ratio, aligned)
      boxes: non_differentiable
    tangents:
      output: roi_align(input_t, boxes, output_size, spatial_scale, sampling_ratio, aligned)
    batchable: [C, K]
    reference: opgen_vision._testing.reference:roi_align
    samples: opgen_vision._testing.samples:roi_align

  - func: >-
      _roi_align_backward(Tensor d_output, Tensor boxes, SymInt N, SymInt H, SymInt W,
      float spatial_scale, int sampling_ratio, bool aligned) -> Tensor d_input
    dispatch:
      CPU: opgen_vision::cpu::roi_align_backward
      CUDA: opgen_vision::cuda::roi_align_backward
    structured: true
    nondeterministic: [CUDA]
    dtypes: *floats
    tensors:
      d_output: T[K, C, PH, PW]
      boxes: T[K, 5] | float32[K, 5]
      d_input: T[N, C, H, W]
    derivatives:
      d_output: roi_align(grad, boxes, [PH, PW], spatial_scale, sampling_ratio, aligned)
      boxes: non_differentiable
    tangents:
      d_input: _roi_align_backward(d_output_t, boxes, N, H, W, spatial_scale, sampling_ratio, aligned)
    batchable: [C]
    samples: opgen_vision._testing.samples:roi_align_backward

  - func: >-
      roi_pool(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale=1.0)
      -> (Tensor output, Tensor argmax)
    doc: Take the maximum over a grid of bins in each box. `argmax` is y * W + x, or -1.
    structured: true
    dtypes: *floats
    tensors:
      input: T[N, C, H, W]
      boxes: T[K, 5] | float32[K, 5]
      output: T[K, C, *output_size]
      argmax: int32[K, C, *output_size]
    require: *has_bins
    strided: [input]
    autocast: *boxes_in_fp32
    derivatives:
      input: _roi_pool_backward(grad, boxes, argmax, N, H, W)
      boxes: non_differentiable
    tangents:
      output: _roi_pool_gather(input_t, boxes, argmax)
    batchable: [C, K]
    reference: opgen_vision._testing.reference:roi_pool
    samples: opgen_vision._testing.samples:roi_pool

  - func: >-
      _roi_pool_backward(Tensor d_output, Tensor boxes, Tensor argmax, SymInt N, SymInt H, SymInt W)
      -> Tensor d_input
    dispatch:
      CPU: opgen_vision::cpu::roi_pool_backward
      CUDA: opgen_vision::cuda::roi_pool_backward
    structured: true
    nondeterministic: [CUDA]
    dtypes: *floats
    tensors:
      d_output: T[K, C, PH, PW]
      boxes: T[K, 5] | float32[K, 5]
      argmax: int32[K, C, PH, PW]
      d_input: T[N, C, H, W]
    derivatives:
      d_output: _roi_pool_gather(grad, boxes, argmax)
      boxes: non_differentiable
    tangents:
      d_input: _roi_pool_backward(d_output_t, boxes, argmax, N, H, W)
    batchable: [C]
    samples: opgen_vision._testing.samples:roi_pool_backward

  - func: _roi_pool_gather(Tensor input, Tensor boxes, Tensor argmax) -> Tensor output
    dispatch: {CPU: opgen_vision::cpu::roi_pool_gather, CUDA: opgen_vision::cuda::roi_pool_gather}
    structured: true
    dtypes: *floats
    tensors:
      input: T[N, C, H, W]
      boxes: T[K, 5] | float32[K, 5]
      argmax: int32[K, C, PH, PW]
      output: T[K, C, PH, PW]
    derivatives:
      input: _roi_pool_backward(grad, boxes, argmax, N, H, W)
      boxes: non_differentiable
    tangents:
      output: _roi_pool_gather(input_t, boxes, argmax)
    batchable: [C, K]
    samples: opgen_vision._testing.samples:roi_pool_gather

  - func: >-
      ps_roi_align(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale=1.0,
      int sampling_ratio=-1) -> Tensor output
    doc: Like an aligned `roi_align`, but each bin reads channels of its own.
    structured: true
    dtypes: *floats
    tensors: &position_sensitive
      input: T[N, C, H, W]
      boxes: T[K, 5] | float32[K, 5]
      output: T[K, C // (output_size[0] * output_size[1]), *output_size]
    require: &has_channels_for_bins
      - *has_bins
      - C % (output_size[0] * output_size[1]) == 0
    strided: [input]
    autocast: *boxes_in_fp32
    derivatives:
      input: _ps_roi_align_backward(grad, boxes, N, H, W, spatial_scale, sampling_ratio)
      boxes: non_differentiable
    tangents:
      output: ps_roi_align(input_t, boxes, output_size, spatial_scale, sampling_ratio)
    batchable: [K]
    reference: opgen_vision._testing.reference:ps_roi_align
    samples: opgen_vision._testing.samples:ps_roi_align

  - func: >-
      _ps_roi_align_backward(Tensor d_output, Tensor boxes, SymInt N, SymInt H, SymInt W,
      float spatial_scale, int sampling_ratio) -> Tensor d_input
    dispatch:
      CPU: opgen_vision::cpu::ps_roi_align_backward
      CUDA: opgen_vision::cuda::ps_roi_align_backward
    structured: true
    nondeterministic: [CUDA]
    dtypes: *floats
    tensors: &position_sensitive_backward
      d_output: T[K, C, PH, PW]
      boxes: T[K, 5] | float32[K, 5]
      d_input: T[N, C * PH * PW, H, W]
    derivatives:
      d_output: ps_roi_align(grad, boxes, [PH, PW], spatial_scale, sampling_ratio)
      boxes: non_differentiable
    tangents:
      d_input: _ps_roi_align_backward(d_output_t, boxes, N, H, W, spatial_scale, sampling_ratio)
    samples: opgen_vision._testing.samples:ps_roi_align_backward

  - func: >-
      ps_roi_pool(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale=1.0)
      -> Tensor output
    doc: Average the pixels of a grid of bins in each box. Each bin reads channels of its own.
    structured: true
    dtypes: *floats
    tensors: *position_sensitive
    require: *has_channels_for_bins
    strided: [input]
    autocast: *boxes_in_fp32
    derivatives:
      input: _ps_roi_pool_backward(grad, boxes, N, H, W, spatial_scale)
      boxes: non_differentiable
    tangents:
      output: ps_roi_pool(input_t, boxes, output_size, spatial_scale)
    batchable: [K]
    reference: opgen_vision._testing.reference:ps_roi_pool
    samples: opgen_vision._testing.samples:ps_roi_pool

  - func: >-
      _ps_roi_pool_backward(Tensor d_output, Tensor boxes, SymInt N, SymInt H, SymInt W,
      float spatial_scale) -> Tensor d_input
    dispatch:
      CPU: opgen_vision::cpu::ps_roi_pool_backward
      CUDA: opgen_vision::cuda::ps_roi_pool_backward
    structured: true
    nondeterministic: [CUDA]
    dtypes: *floats
    tensors: *position_sensitive_backward
    derivatives:
      d_output: ps_roi_pool(grad, boxes, [PH, PW], spatial_scale)
      boxes: non_differentiable
    tangents:
      d_input: _ps_roi_pool_backward(d_output_t, boxes, N, H, W, spatial_scale)
    samples: opgen_vision._testing.samples:ps_roi_pool_backward

  - func: >-
      deform_conv2d(Tensor input, Tensor offset, Tensor weight, Tensor? bias=None, int[2] stride=1,
      int[2] padding=0, int[2] dilation=1, Tensor? mask=None) -> Tensor output
    doc: |
      A convolution whose taps are moved by `offset` and scaled by `mask`.

      There are C // CG groups, and P // (2 * KH * KW) offset groups. Offsets are (y, x) pairs.
    structured: true
    dtypes: *floats
    tensors:
      input: T[N, C, H, W]
      offset: T[N, P, OH, OW]
      weight: T[O, CG, KH, KW]
      bias: T[O]
      mask: T[N, P // 2, OH, OW]
      output: T[N, O, OH, OW]
    require: &is_convolution
      - min(stride[0], stride[1], dilation[0], dilation[1]) > 0 and min(padding[0], padding[1]) >= 0
      - C > 0 and CG > 0 and C % CG == 0 and O % (C // CG) == 0
      - KH * KW > 0 and P > 0 and P % (2 * KH * KW) == 0 and C % (P // (2 * KH * KW)) == 0
      - OH == (H + 2 * padding[0] - dilation[0] * (KH - 1) - 1) // stride[0] + 1
      - OW == (W + 2 * padding[1] - dilation[1] * (KW - 1) - 1) // stride[1] + 1
    strided: [input, weight]
    autocast: {policy: fp32, output: input}
    derivatives:
      input, offset, weight, mask: >-
        _deform_conv2d_backward(grad, input, offset, weight, mask, stride, padding, dilation,
        [needs_grad(input), needs_grad(offset), needs_grad(weight), needs_grad(mask)])
      bias: grad.sum([0, 2, 3])
    tangents:
      output: >-
        _deform_conv2d_jvp(input, offset, weight, mask, stride, padding, dilation,
        input_t, offset_t, weight_t, mask_t, bias_t)
    batchable: [N]
    reference: opgen_vision._testing.reference:deform_conv2d
    samples: opgen_vision._testing.samples:deform_conv2d

  - func: >-
      _deform_conv2d_backward(Tensor d_output, Tensor input, Tensor offset, Tensor weight,
      Tensor? mask, int[2] stride, int[2] padding, int[2] dilation, bool[4] needs)
      -> (Tensor? d_input, Tensor? d_offset, Tensor? d_weight, Tensor? d_mask)
    dispatch:
      CPU: opgen_vision::cpu::deform_conv2d_backward
      CUDA: opgen_vision::cuda::deform_conv2d_backward
    structured: true
    nondeterministic: [CUDA]
    dtypes: *floats
    tensors:
      d_output: T[N, O, OH, OW]
      input: T[N, C, H, W]
      offset: T[N, P, OH, OW]
      weight: T[O, CG, KH, KW]
      mask: T[N, P // 2, OH, OW]
      d_input: T[N, C, H, W] if needs[0] else None
      d_offset: like(offset) if needs[1] else None
      d_weight: T[O, CG, KH, KW] if needs[2] else None
      d_mask: like(mask) if needs[3] else None
    require: *is_convolution
    strided: [d_output, input, weight]
    derivatives:
      d_output: >-
        _deform_conv2d_jvp(input, offset, weight, mask, stride, padding, dilation,
        grad_d_input, grad_d_offset, grad_d_weight, grad_d_mask, None)
      # A Hessian is symmetric, so this product is the one that the tangents need too.
      input, offset, weight, mask: >-
        _deform_conv2d_backward_jvp(d_output, input, offset, weight, mask, stride, padding,
        dilation, grad_d_input, grad_d_offset, grad_d_weight, grad_d_mask, None)
    tangents:
      d_input, d_offset, d_weight, d_mask: >-
        _deform_conv2d_backward_jvp(d_output, input, offset, weight, mask, stride, padding,
        dilation, input_t, offset_t, weight_t, mask_t, d_output_t)
    samples: opgen_vision._testing.samples:deform_conv2d_backward

  - func: >-
      _deform_conv2d_jvp(Tensor input, Tensor offset, Tensor weight, Tensor? mask, int[2] stride,
      int[2] padding, int[2] dilation, Tensor? input_t, Tensor? offset_t, Tensor? weight_t,
      Tensor? mask_t, Tensor? bias_t) -> Tensor
    dispatch: {CompositeImplicitAutograd: "opgen_vision._deform_tangents:forward_jvp"}
    samples: opgen_vision._testing.samples:deform_conv2d_jvp

  - func: >-
      _deform_conv2d_backward_jvp(Tensor d_output, Tensor input, Tensor offset, Tensor weight,
      Tensor? mask, int[2] stride, int[2] padding, int[2] dilation, Tensor? input_t,
      Tensor? offset_t, Tensor? weight_t, Tensor? mask_t, Tensor? d_output_t)
      -> (Tensor, Tensor, Tensor, Tensor)
    dispatch: {CompositeImplicitAutograd: "opgen_vision._deform_tangents:backward_jvp"}
    samples: opgen_vision._testing.samples:deform_conv2d_backward_jvp
