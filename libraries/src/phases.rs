//! Libraries' functions that say which phase of a job a stack is in, and what its memory is for.

use crate::Activity;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Forward,
    Backward,
    Optimizer,
    Evaluation,
    Loading,
    Building,
}

/// Memory that has a name of its own within its role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Part {
    Buffers,
    Inputs,
    AutocastCopies,
    Recomputed,
    KvCache,
    DdpBuckets,
    /// The buffers in which DeepSpeed keeps this rank's share of the gradients.
    GradientPartitions,
    /// FSDP's and ZeRO-3's whole copies of sharded weights.
    GatheredWeights,
    CollectiveBuffers,
    /// An optimizer's own copy of the weights, in higher precision.
    MasterWeights,
    Checkpoint,
}

/// The start of a file's short name, and the start of a function's.
type Function = (&'static str, &'static str);

/// Besides those that have an [`Activity`].
const PHASES: &[(Function, Phase)] = &[
    // A snapshot's stacks of autograd's threads start at these.
    (("torch/utils/checkpoint.py", "backward"), Phase::Backward),
    (("torch/utils/checkpoint.py", "unpack_hook"), Phase::Backward),
    (("torch/distributed/fsdp/", "post_backward"), Phase::Backward),
    (("torch/distributed/fsdp/", "_post_backward"), Phase::Backward),
    (("torch/distributed/fsdp/", "_pre_backward"), Phase::Backward),
    (("torch/nn/utils/clip_grad.py", ""), Phase::Optimizer),
    (("torch/amp/grad_scaler.py", "step"), Phase::Optimizer),
    (("torch/amp/grad_scaler.py", "unscale_"), Phase::Optimizer),
    (("deepspeed/runtime/engine.py", "step"), Phase::Optimizer),
    (("deepspeed/runtime/engine.py", "backward"), Phase::Backward),
    (("deepspeed/runtime/engine.py", "load_checkpoint"), Phase::Loading),
    (("deepspeed/__init__.py", "initialize"), Phase::Building),
    (("torch/nn/", "__init__"), Phase::Building),
    (("torch/distributed/fsdp/", "__init__"), Phase::Building),
    (("torch/distributed/fsdp/", "fully_shard"), Phase::Building),
    (("torch/nn/modules/module.py", "load_state_dict"), Phase::Loading),
    (("torch/optim/", "load_state_dict"), Phase::Loading),
    (("torch/distributed/checkpoint/state_dict_loader.py", ""), Phase::Loading),
    (("transformers/modeling_utils.py", "from_pretrained"), Phase::Loading),
    (("transformers/core_model_loading.py", ""), Phase::Loading),
    (("diffusers/", "from_pretrained"), Phase::Loading),
];

const PARTS: &[(Function, Part)] = &[
    (("transformers/cache_utils.py", ""), Part::KvCache),
    (("vllm/", "_allocate_kv_cache"), Part::KvCache),
    (("sglang/srt/mem_cache/memory_pool.py", ""), Part::KvCache),
    (("torch/utils/checkpoint.py", "recompute_fn"), Part::Recomputed),
    (("torch/distributed/fsdp/", "foreach_all_gather"), Part::GatheredWeights),
    (("torch/distributed/fsdp/", "_alloc_padded_unsharded_flat_param"), Part::GatheredWeights),
    (("torch/distributed/fsdp/", "_use_low_precision_shard"), Part::GatheredWeights),
    (("torch/distributed/fsdp/", "init_flat_param_attributes"), Part::GatheredWeights),
    (("deepspeed/runtime/zero/partition_parameters.py", "all_gather"), Part::GatheredWeights),
    (("deepspeed/runtime/zero/partition_parameters.py", "_all_gather"), Part::GatheredWeights),
    (("deepspeed/runtime/zero/partition_parameters.py", "_allgather"), Part::GatheredWeights),
    (("torch/distributed/fsdp/", "foreach_reduce"), Part::CollectiveBuffers),
    (("torch/distributed/fsdp/", "_reduce_grad"), Part::CollectiveBuffers),
    (("torch/distributed/distributed_c10d.py", ""), Part::CollectiveBuffers),
    (("torch/distributed/_functional_collectives.py", ""), Part::CollectiveBuffers),
    (("torch/distributed/utils.py", "_sync_params_and_buffers"), Part::CollectiveBuffers),
    (("torch/nn/parallel/distributed.py", "_distributed_broadcast_coalesced"), Part::CollectiveBuffers),
    (("deepspeed/comm/", ""), Part::CollectiveBuffers),
    (("deepspeed/runtime/zero/stage3.py", "_create_fp32_partitions"), Part::MasterWeights),
    (("torch/serialization.py", "load"), Part::Checkpoint),
    (("safetensors/torch.py", "load_file"), Part::Checkpoint),
];

/// These count only as a stack's innermost frame, as they call much else.
const OWN_PARTS: &[(Function, Part)] = &[
    (("torch/nn/parallel/distributed.py", "_ddp_init_helper"), Part::DdpBuckets),
    (("torch/nn/parallel/distributed.py", "_pre_forward"), Part::DdpBuckets),
    (("torch/nn/parallel/distributed.py", "forward"), Part::DdpBuckets),
];

/// What these allocate for a new model is its weights.
const WEIGHT_MAKERS: &[Function] = &[
    ("torch/nn/modules/", "__init__"),
    ("torch/nn/modules/module.py", "_apply"),
    ("torch/nn/parameter.py", "__deepcopy__"),
    ("torch/distributed/fsdp/", "_init_sharded_param"),
    ("torch/distributed/fsdp/", "_get_shard"),
    ("transformers/core_model_loading.py", ""),
    ("transformers/modeling_utils.py", "_load_state_dict_into_meta_model"),
    ("accelerate/utils/modeling.py", "set_module_tensor_to_device"),
];

/// An optimizer calls the job's own step through these.
const CLOSURES: [&str; 4] = ["closure", "_wrap_closure", "training_step", "<lambda>"];

/// What a tensor that one of these libraries gives to an optimizer is a copy of: the model's weights.
pub const MASTER_WEIGHT_MAKERS: [&str; 3] = ["deepspeed/", "megatron/", "apex/"];

/// The attributes and variables in which models keep keys and values, in lower case and without underscores.
const KV_CACHE_NAMES: [&str; 8] =
    ["kvcache", "kcache", "vcache", "cachek", "cachev", "keycache", "valuecache", "pastkeyvalue"];

/// The ends of the attributes in which DeepSpeed's optimizers keep their flat buffers.
const BUFFER_NAMES: [(&str, Part); 11] = [
    ("fp32_partitioned_groups_flat", Part::MasterWeights),
    ("single_partition_of_fp32_groups", Part::MasterWeights),
    ("fp32_groups_flat_partition", Part::MasterWeights),
    ("fp32_groups_flat", Part::MasterWeights),
    ("grad_partitions_flat_buffer", Part::GradientPartitions),
    ("grad_partitions_flat_buffers", Part::GradientPartitions),
    ("__param_id_to_grad_partition", Part::GradientPartitions),
    ("fp32_groups_gradients_flat", Part::GradientPartitions),
    ("averaged_gradients", Part::GradientPartitions),
    ("ipg_buckets", Part::CollectiveBuffers),
    ("__ipg_bucket_flat_buffer", Part::CollectiveBuffers),
];

fn is_function((start, name): Function, file: &str, function: &str) -> bool {
    file.starts_with(start) && function.starts_with(name)
}

fn find<T: Copy>(table: &[(Function, T)], file: &str, function: &str) -> Option<T> {
    table.iter().find(|(known, _)| is_function(*known, file, function)).map(|(_, found)| *found)
}

impl Phase {
    /// The phase inside a frame that was called in `outer`.
    pub fn inside(outer: Option<Self>, file: &str, function: &str, is_users: bool) -> Option<Self> {
        let own = find(PHASES, file, function).or(match Activity::of(file, function) {
            Some(Activity::Forward | Activity::Loss) => Some(Self::Forward),
            Some(Activity::Backward) => Some(Self::Backward),
            Some(Activity::Optimizer | Activity::OptimizerState) => Some(Self::Optimizer),
            Some(Activity::Evaluation | Activity::Generation) => Some(Self::Evaluation),
            Some(Activity::Load) => Some(Self::Loading),
            Some(Activity::Move) => Some(Self::Building),
            _ => None,
        });
        match (outer, own) {
            (Some(Self::Backward | Self::Evaluation), Some(Self::Forward)) => outer,
            (Some(Self::Loading), Some(Self::Building | Self::Optimizer)) => outer,
            (_, Some(_)) => own,
            (None, None) if function == "__init__" && is_users => Some(Self::Building),
            (Some(Self::Building), None) if function != "__init__" && is_users => None,
            (Some(Self::Optimizer), None) if CLOSURES.contains(&function) => None,
            (_, None) => outer,
        }
    }

    /// For a C++ frame of a snapshot.
    pub fn of_native(function: &str) -> Option<Self> {
        let runs_node = function.starts_with("torch::autograd::")
            && (function.contains("Engine::") || function.contains("::apply"));
        runs_node.then_some(Self::Backward)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::Backward => "backward",
            Self::Optimizer => "optimizer",
            Self::Evaluation => "evaluation",
            Self::Loading => "loading",
            Self::Building => "building",
        }
    }
}

impl Part {
    /// Of all that is allocated below the frame.
    pub fn below(file: &str, function: &str) -> Option<Self> {
        find(PARTS, file, function)
    }

    /// Of what the frame allocates itself.
    pub fn at(file: &str, function: &str) -> Option<Self> {
        find(OWN_PARTS, file, function)
    }

    /// Of what a variable or an attribute of this name holds.
    pub fn named(name: &str) -> Option<Self> {
        let buffer = BUFFER_NAMES.iter().find(|(end, _)| name.ends_with(end));
        buffer.map(|(_, part)| *part).or(names_kv_cache(name).then_some(Self::KvCache))
    }
}

pub fn makes_weights(file: &str, function: &str) -> bool {
    WEIGHT_MAKERS.iter().any(|known| is_function(*known, file, function))
}

/// For an autograd node's class. `cross_entropy` is a log-softmax and a negative log-likelihood.
pub fn is_loss_node(class: &str) -> bool {
    ["Loss", "LogSoftmax", "CrossEntropy"].iter().any(|word| class.contains(word))
}

fn names_kv_cache(name: &str) -> bool {
    let plain = name.replace('_', "").to_lowercase();
    KV_CACHE_NAMES.contains(&plain.trim_end_matches('s'))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL: (&str, &str) = ("torch/nn/modules/module.py", "_call_impl");

    fn phase(frames: &[(&str, &str)]) -> Option<Phase> {
        frames
            .iter()
            .fold(None, |outer, (file, function)| Phase::inside(outer, file, function, !file.contains('/')))
    }

    #[test]
    fn the_innermost_known_frame_gives_the_phase() {
        let step = ("torch/optim/adam.py", "step");
        let new_layer = ("torch/nn/modules/linear.py", "__init__");
        for (frames, expected) in [
            (&[CALL, ("net.py", "forward"), new_layer][..], Some(Phase::Building)),
            (&[("transformers/modeling_utils.py", "from_pretrained"), new_layer], Some(Phase::Loading)),
            (&[("torch/autograd/__init__.py", "backward"), CALL], Some(Phase::Backward)),
            (&[("transformers/generation/utils.py", "generate"), CALL], Some(Phase::Evaluation)),
            (&[step, ("train.py", "closure"), CALL], Some(Phase::Forward)),
            (&[step, ("train.py", "closure")], None),
            (&[step, ("muon.py", "step"), ("muon.py", "orthogonalize")], Some(Phase::Optimizer)),
            (&[("train.py", "__init__"), ("train.py", "run")], None),
        ] {
            assert_eq!(phase(frames), expected, "{frames:?}");
        }
    }
}
