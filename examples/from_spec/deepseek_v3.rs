//! DeepSeek-V3's router. The step numbers are those of spec/routing.md.

use crate::case::Case;
use crate::functions::sigmoid;
use crate::numerics::pairwise_sum;

/// The one choice of each other field and argument that is implemented here.
const FIXED: [(&str, Option<&str>); 10] = [
    ("router.score", Some("sigmoid")),
    ("router.group_rank", Some("top2")),
    ("router.normalize", Some("true")),
    ("router.choose_first", Some("false")),
    ("router.hashed", Some("false")),
    ("router.zero_dropped", Some("false")),
    ("router.softcap", None),
    ("router.capacity", None),
    ("bias.type", Some("array")),
    ("expert_scale.type", None),
];

struct Router {
    bias: Vec<f32>,
    top_k: usize,
    groups: usize,
    top_groups: usize,
    logit_scale: f32,
    eps: f32,
    floor: f32,
    scale: f32,
}

/// Where the `count` largest are. The sort is stable, so of equal keys the lowest index comes first.
fn largest(keys: &[f32], count: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..keys.len()).collect();
    order.sort_by(|&a, &b| keys[b].partial_cmp(&keys[a]).unwrap());
    order.truncate(count);
    order
}

fn without_nan(values: Vec<f32>) -> Option<Vec<f32>> {
    (!values.iter().any(|x| x.is_nan())).then_some(values)
}

impl Router {
    /// Steps 4 to 6, or None if a key or a rank is NaN.
    fn choose(&self, scores: &[f32]) -> Option<Vec<usize>> {
        let mut keys = without_nan(scores.iter().zip(&self.bias).map(|(v, b)| v + b).collect())?;
        let size = keys.len() / self.groups;
        let rank = |group: &[f32]| largest(group, 2).iter().map(|&i| group[i]).sum();
        let ranks = without_nan(keys.chunks(size).map(rank).collect())?;
        let kept = largest(&ranks, self.top_groups);
        for (index, group) in keys.chunks_mut(size).enumerate() {
            if !kept.contains(&index) {
                group.fill(f32::NEG_INFINITY);
            }
        }
        Some(largest(&keys, self.top_k))
    }

    /// One token's ids and weights.
    fn route(&self, logits: &[f32]) -> (Vec<usize>, Vec<f32>) {
        let score = |logit: &f32| sigmoid(logit * self.logit_scale);
        let scores: Vec<f32> = logits.iter().map(score).collect();
        let ids = match self.choose(&scores) {
            Some(ids) => ids,
            None => return ((0..self.top_k).collect(), vec![f32::NAN; self.top_k]),
        };
        let chosen: Vec<f32> = ids.iter().map(|&id| scores[id]).collect();
        let total = (pairwise_sum(&chosen) + self.eps).max(self.floor);
        (ids, chosen.iter().map(|w| w / total * self.scale).collect())
    }
}

/// The ids and the weights, each [..., top_k].
pub fn route(case: &Case) -> Option<(Vec<i32>, Vec<f32>)> {
    let field = |name| case.number(&format!("router.{name}"));
    if FIXED.iter().any(|&(key, value)| case.get(key) != value) || field("groups") == 1.0 {
        return None;
    }
    let router = Router {
        bias: case.floats("bias"),
        top_k: field("top_k") as usize,
        groups: field("groups") as usize,
        top_groups: field("top_groups") as usize,
        logit_scale: field("logit_scale") as f32,
        eps: field("eps") as f32,
        floor: field("floor") as f32,
        scale: field("scale") as f32,
    };
    let (mut all_ids, mut all_weights) = (Vec::new(), Vec::new());
    for logits in case.floats("logits").chunks(field("experts") as usize) {
        let (ids, weights) = router.route(logits);
        all_ids.extend(ids.iter().map(|&id| id as i32));
        all_weights.extend(weights);
    }
    Some((all_ids, all_weights))
}
