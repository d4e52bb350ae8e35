# Ops that model servers and trainers are known for, each by its usual signature.
namespace: serving
abi: python

ops:
  - func: silu_and_mul(Tensor! out, Tensor input) -> ()
    dispatch: {CPU: "serving_kernels:silu_and_mul"}
    tensors:
      input: T[*B, 2 * D]
      out: T[*B, D]

  - func: >-
      per_token_group_quant_fp8(Tensor x, int group_size=128, float eps=1e-10)
      -> (Tensor q, Tensor scales)
    structured: true
    dispatch:
      CPU: serving_kernels:quantize(x, q, scales, group_size, eps, low=-448.0, high=448.0)
    tensors:
      x: T[N, D]
      q: like(x, dtype=float8_e4m3fn)
      scales: permuted(float32[N, D // group_size], [1, 0])
    require: group_size > 0 and D % group_size == 0
    batchable: [N]
    test:
      values: {group_size: [1, 2, 3]}

  - func: >-
      rotary_embedding(Tensor positions, Tensor! query, Tensor!? key, int head_size,
      Tensor cos_sin_cache, bool is_neox) -> ()
    dispatch:
      CPU: serving_kernels:rotate(positions, query, key, head_size, cos_sin_cache, is_neox, half=R)
    tensors:
      positions: int64[N]
      query: T[N, Q]
      key: T[N, K]
      cos_sin_cache: T[P, 2 * R]
    require:
      - head_size > 0 and head_size >= 2 * R and Q % head_size == 0
      - key is None or K % head_size == 0
    strided: [query, key]
    test:
      values: {positions: range(P)}

  - func: >-
      reshape_and_cache(Tensor key, Tensor value, Tensor! key_cache, Tensor! value_cache,
      Tensor slot_mapping) -> ()
    dispatch:
      CPU: serving_kernels:write_cache(key, value, key_cache, value_cache, slot_mapping, S)
    tensors:
      key, value: T[N, H, D]
      key_cache, value_cache: T[P, S, H, D]
      slot_mapping: int64[N]
    strided: [key_cache, value_cache]
    test:
      values:
        slot_mapping: distinct(range(-1, P * S))

  - func: >-
      varlen_attention(Tensor q, Tensor k, Tensor v, Tensor cu_seqlens_q, Tensor cu_seqlens_k,
      float? softmax_scale=None) -> (Tensor out, Tensor lse)
    structured: true
    dispatch:
      CPU: serving_kernels:attend(out, lse, q, k, v, cu_seqlens_q, cu_seqlens_k, B, scale)
    let:
      scale: softmax_scale if softmax_scale is not None else max(D, 1) ** -0.5
    tensors:
      q: T[Q, H, D]
      k, v: T[K, H, D]
      cu_seqlens_q, cu_seqlens_k: int32[B + 1]
      out: zeros(like(q))
      lse: full(float32[H, Q], -inf)
    host_ok: [cu_seqlens_q, cu_seqlens_k]
    test:
      values: {cu_seqlens_q: offsets(Q), cu_seqlens_k: offsets(K)}

  - func: >-
      fused_adam(Tensor![] params, Tensor[] grads, Tensor![] exp_avgs, Tensor![] exp_avg_sqs,
      Tensor![]? max_exp_avg_sqs, int step, *, float lr=1e-3, float eps=1e-8) -> ()
    dispatch: {CPU: "serving_kernels:adam"}
    tensors:
      params: each(T[...])
      grads, exp_avgs, exp_avg_sqs, max_exp_avg_sqs: each(like(params))
    require: step > 0
    test:
      values:
        exp_avg_sqs, max_exp_avg_sqs: between(0.1, 1)
