// The result from segments that attend.cu summed apart. A thread has one channel of one row.
#include "ops/attention/softmax.cuh"

template <int threads>
__global__ void __launch_bounds__(threads)
    merge_segments(Chunk chunk, Partials partials, Heads sinks, Heads out) {
  i64 token = chunk.x() / partials.heads, head = chunk.x() % partials.heads;
  i64 channel = chunk.y() * threads + threadIdx.x;
  if (channel >= out.size) return;

  Sink sink = Sink::of(sinks, head);
  float top = sink.top, weight = sink.weight, total = 0;
#pragma unroll 8
  for (int segment = 0; segment < partials.segments; ++segment) {
    const float *partial = partials.of(token, head, segment);
    Merge merge(top, partial[out.size + 1]);
    total = merge(total, partial[channel]), weight = merge(weight, partial[out.size]);
  }
  with_float_type(out.type, [&]<class Out>(Out) {
    out.row<Out>(token, head)[channel] = quotient<Out>(total, weight);
  });
}
