// RMS, layer and L2 norms, alone or after a residual add.
//
// A row that fits one tile (`whole`) is read once and stays in registers. A longer one is read
// again for each sum and for the result.
#include "numerics/activations.cuh"
#include "ops/rows.cuh"

enum class Kind { rms, layer, l2, l2_floor };
enum class Gate { none, silu, sigmoid };
enum class Residual { none, rounded, clamped, unrounded };

// See qref.launch.steps.
struct NormSteps {
  Kind kind;
  Gate gate;
  Residual residual;
  bool offset, gate_first, weight_first, divide;
  bool round_gain, round_statistics, round_scale, round_normalized, round_weighted;
};

// What a row is multiplied by, or with `divide` divided by.
template <NormSteps steps, class Out>
DEVICE float row_scale(float squares, float width, float eps) {
  if (steps.kind == Kind::rms || steps.kind == Kind::layer) squares /= width;
  squares = round_to<Out, steps.round_statistics>(squares);
  float root = steps.kind == Kind::l2_floor
                   ? at_least(sqrtf(squares), eps)
                   : sqrtf(round_to<Out, steps.round_statistics>(squares + eps));
  return round_to<Out, steps.round_scale>(steps.divide ? root : 1.0f / root);
}

// `side` is the gate or the residual, which never come together, and `kept` the new residual.
template <NormSteps steps, class X, class Side, class Weight, class Bias, class Out, int lanes,
          int octets, bool regular, bool whole>
__global__ void __launch_bounds__(512)
    norm_rows(Chunk chunk, i64 rows, i64 width, Rows<X> x, Rows<Side> side, Rows<Weight> weight,
              Rows<Bias> bias, Rows<Out> out, Rows<Side> kept, i64 weight_rows, Number eps,
              Number weight_offset, Number limit) {
  constexpr int size = 8 * octets;
  constexpr bool gated = steps.gate != Gate::none, adds = steps.residual != Residual::none;
  using Mine = Part<octets, regular>;
  Team<lanes, octets, regular> team(chunk, rows, width);
  int tiles = whole ? 1 : (u32(width) - 1) / team.tile_size() + 1;
  i64 weight_row = weight_rows > 1 ? u64(team.row) % u64(weight_rows) : 0;

  auto in_weight = [&](Mine part) { return Mine{weight_row, part.first, part.spacing, part.left}; };
  auto gain = [&](float w) {
    return round_to<Out, steps.round_gain>(steps.offset ? w + weight_offset : w);
  };
  auto opened = [](float g) { return steps.gate == Gate::silu ? silu(g) : exact::sigmoid(g); };

  // What gets normalized. x or the residual may be overwritten only at its `last` reading.
  struct Input {
    Floats<size> values, side;
  };
  auto read = [&](Mine part, bool last) {
    auto both = part.load(x, side);
    Floats<size> values = both.at[0], beside = both.at[1];
    if constexpr (adds) {
      auto total = each<size>([&](int n) {
        float sum = values.at[n] + beside.at[n];
        return steps.residual == Residual::clamped ? clamp(sum, -limit, limit) : sum;
      });
      if (last) part.store(kept, total);
      values = each<size>([&](int n) {
        return round_to<Side, steps.residual != Residual::unrounded>(total.at[n]);
      });
    }
    if constexpr (steps.weight_first) {
      auto weights = in_weight(part).load(weight);
      values = each<size>([&](int n) { return round_to<Out>(values.at[n] * gain(weights.at[n])); });
    }
    if constexpr (steps.gate_first)
      values = each<size>([&](int n) { return values.at[n] * opened(beside.at[n]); });
    return Input{values, beside};
  };
  Input held;
  if constexpr (whole) held = read(team.part(0), true);
  auto input = [&](Mine part, bool last = false) { return whole ? held : read(part, last); };

  float mean = 0.0f; // subtracting +0 changes nothing, and is compiled away
  if constexpr (steps.kind == Kind::layer)
    mean = team.sum(tiles, [&](Mine part) { return input(part).values; }) / float(width);
  float squares = team.sum(tiles, [&](Mine part) {
    auto values = input(part).values;
    return each<size>([&](int n) {
      return round_to<Out, steps.round_statistics>((values.at[n] - mean) * (values.at[n] - mean));
    });
  });
  float scale = row_scale<steps, Out>(squares, float(width), eps);

  for (int tile = 0; tile < tiles; ++tile) {
    Mine part = team.part(tile);
    Input in = input(part, true);
    auto weights = in_weight(part).load(weight), biases = in_weight(part).load(bias);
    part.store(out, each<size>([&](int n) {
                 float y = in.values.at[n] - mean;
                 y = round_to<Out, steps.round_normalized>(steps.divide ? y / scale : y * scale);
                 if (given<Weight> && !steps.weight_first) y *= gain(weights.at[n]);
                 if (given<Bias>) y += biases.at[n];
                 y = round_to<Out, steps.round_weighted>(y);
                 return gated && !steps.gate_first ? y * opened(in.side.at[n]) : y;
               }));
  }
}
