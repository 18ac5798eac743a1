// Gated activations, softcap and scalings: one kernel, generic over a formula of two values.
#include "numerics/activations.cuh"
#include "ops/rows.cuh"

enum class Activation { silu, swish, gelu, gelu_tanh, relu, relu2, sigmoid, xielu };

// See qref.launch.steps.
struct GluSteps {
  Activation activation;
  bool stepwise, sparse, limit, limit_after, gate_softcap, up_softcap, up_offset;
};

template <GluSteps steps> struct Glu {
  static constexpr bool sparse = steps.sparse;
  Number sparsity, limit, alpha, gate_softcap, up_softcap, up_offset;
  Number alpha_p, alpha_n, beta, eps; // xielu's

  template <class Out> DEVICE static float step(float x) {
    return round_to<Out, steps.stepwise>(x);
  }

  template <class Out> DEVICE float activate(float x) const {
    constexpr Activation activation = steps.activation;
    if constexpr (activation == Activation::silu) return silu(x);
    else if constexpr (activation == Activation::gelu) return gelu(x);
    else if constexpr (activation == Activation::gelu_tanh) return gelu_tanh(x);
    else if constexpr (activation == Activation::relu) return relu(x);
    else if constexpr (activation == Activation::relu2) return relu(x) * relu(x);
    else if constexpr (activation == Activation::sigmoid) return exact::sigmoid(x);
    else if constexpr (activation == Activation::swish) {
      float linear = steps.gate_softcap ? capped<Out, steps.stepwise>(x, gate_softcap) : x;
      return linear * step<Out>(exact::sigmoid(step<Out>(x * alpha)));
    } else {
      float above = step<Out>(alpha_p * x) * x;
      float below = step<Out>(step<Out>(exact::expm1(at_most(x, eps))) - x) * alpha_n;
      return step<Out>(x > 0.0f ? above : below) + step<Out>(beta * x);
    }
  }

  template <class Gate, class Up, class Out> DEVICE float apply(float gate, float up) const {
    if (steps.limit && !steps.limit_after) gate = at_most(gate, limit);
    float active = step<Out>(activate<Out>(gate));
    if (steps.limit_after) active = at_most(active, limit);
    if (steps.limit) up = clamp(up, -limit, limit);
    if (steps.up_softcap) up = capped<Out, steps.stepwise>(up, up_softcap);
    if (steps.up_offset) up = step<Out>(up + up_offset);
    return given<Up> ? active * up : active;
  }

  // The row's mean, plus `sparsity` standard deviations.
  template <class Out, class Team, class Gate>
  DEVICE float cutoff(Team team, int tiles, float width, Rows<Gate> gate) const {
    float mean = team.sum(tiles, [&](auto part) { return part.load(gate); }) / width;
    float squares = team.sum(tiles, [&](auto part) {
      auto values = part.load(gate);
      return each<Team::Mine::size>(
          [&](int n) { return (values.at[n] - mean) * (values.at[n] - mean); });
    });
    return step<Out>(step<Out>(mean) + step<Out>(step<Out>(sqrtf(squares / width)) * sparsity));
  }
};

template <bool stepwise> struct Softcap {
  static constexpr bool sparse = false;
  Number cap;

  template <class X, class, class Out> DEVICE float apply(float x, float) const {
    return capped<Out, stepwise>(x, cap);
  }
};

template <bool divide> struct Scale {
  static constexpr bool sparse = false;
  Number factor;

  template <class X, class Residual, class Out> DEVICE float apply(float x, float residual) const {
    x = divide ? x / factor : x * factor;
    return given<Residual> ? round_to<X>(x) + residual : x;
  }
};

// A team takes one tile, or for a sparse formula, which needs sums first, the whole row.
template <class Formula, class A, class B, class Out, int lanes, int octets, bool regular>
__global__ void __launch_bounds__(256) map_rows(Chunk chunk, i64 rows, i64 width, Rows<A> a,
                                                Rows<B> b, Rows<Out> out, Formula formula) {
  Team<lanes, octets, regular> team(chunk, rows, width);
  let_next_kernel_start();
  wait_for_previous_kernel();
  auto map_tile = [&](i64 tile, auto prepared) {
    auto part = team.part(tile);
    auto both = part.load(a, b);
    auto first = both.at[0], second = both.at[1];
    part.store(out, each<8 * octets>([&](int n) {
                 return formula.template apply<A, B, Out>(prepared(first.at[n]), second.at[n]);
               }));
  };
  if constexpr (Formula::sparse) {
    int tiles = (u32(width) - 1) / team.tile_size() + 1;
    float cutoff = formula.template cutoff<Out>(team, tiles, float(width), a);
    for (int tile = 0; tile < tiles; ++tile)
      map_tile(tile, [&](float x) { return relu(Formula::template step<Out>(x - cutoff)); });
  } else map_tile(chunk.x(), [](float x) { return x; });
}
