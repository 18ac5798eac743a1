// Dump one forward pass of llama.cpp's CPU backend, for `qref trace MODEL --against FOLDER`.
//
//   c++ -std=c++17 dump_llama_cpp.cpp -o dump_llama_cpp -lllama -lggml -lggml-base
//   ./dump_llama_cpp model.gguf FOLDER "The capital of France is"

#include <ggml-backend.h>
#include <llama.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <regex>
#include <string>
#include <vector>

using Names = std::map<std::string, std::string>;

// Many nodes have no name, or share one. So a product or a norm is known by its weight,
Names by_weight = {
    {"attn_norm", "attention.norm"},     {"attn_q", "attention.q"},
    {"attn_k", "attention.k"},           {"attn_v", "attention.v"},
    {"attn_q_norm", "attention.q_norm"}, {"attn_k_norm", "attention.k_norm"},
    {"attn_output", "attention.output"}, {"post_attention_norm", "attention.output_norm"},
    {"ffn_norm", "mlp.norm"},            {"ffn_gate", "mlp.gate"},
    {"ffn_up", "mlp.up"},                {"ffn_down", "mlp.down"},
    {"ffn_gate_inp", "mlp.router"},      {"post_ffw_norm", "mlp.output_norm"},
    {"attn_qkv", "delta.qkv"},           {"attn_gate", "delta.z"},
    {"ssm_alpha", "delta.a"},            {"ssm_beta", "delta.b"},
    {"ssm_out", "delta.output"},         {"ffn_gate_inp_shexp", "mlp.shared_gate"},
};
// and the rest by their own names. A later node for the same step replaces the earlier one.
const Names BY_NAME = {
    {"kqv_out", "attention.mix"},
    {"ffn_inp", "attention.residual"},
    {"sa_out", "attention.residual"},
    {"attn_residual", "attention.residual"},
    {"ffn_swiglu", "mlp.glu"},
    {"ffn_geglu", "mlp.glu"},
    {"ffn_moe_topk", "mlp.route.ids"},
    {"ffn_moe_weights", "mlp.route.weights"},
    {"ffn_moe_weights_norm", "mlp.route.weights"},
    {"ffn_moe_weights_scaled", "mlp.route.weights"},
    {"l_out", "mlp.residual"},
};

std::string step_of(const ggml_tensor *node) {
    static const std::regex weight(R"(blk\.(\d+)\.(\w+)\.(weight|bias))"), own(R"((\w+)-(\d+))");
    const std::string name = node->name;
    std::cmatch match;
    for (const ggml_tensor *source : {node->src[0], node->src[1]}) {
        if (!source) continue;
        const std::string from = source->name;
        if (from == "token_embd.weight" || from == "output.weight")
            return node->op == GGML_OP_GET_ROWS ? "embedding" : "head.output";
        if (from == "output_norm.weight") return "head.norm";
        if (std::regex_match(source->name, match, weight) && by_weight.count(match[2]))
            return "layers." + match.str(1) + "." + by_weight.at(match[2]);
    }
    if (node->op == GGML_OP_GLU && step_of(node->src[0]).empty()) return "";  // an expert's
    if (name == "result_output") return "logits";
    if (!std::regex_match(node->name, match, own)) return "";
    const std::string layer = "layers." + match.str(2) + ".";
    if (node->op == GGML_OP_ROPE)
        return layer + (name[0] == 'Q' ? "attention.q_rope" : "attention.k_rope");
    return BY_NAME.count(match[1]) ? layer + BY_NAME.at(match[1]) : "";
}

std::filesystem::path folder;
Names listed;  // each step's line of the index

// The scheduler first asks whether a node is wanted, and calls again once it is computed.
bool on_node(ggml_tensor *node, bool ask, void *) {
    const std::string step = step_of(node);
    if (ask || step.empty()) return !step.empty();
    std::vector<char> bytes(ggml_nbytes(node));
    ggml_backend_tensor_get(node, bytes.data(), 0, bytes.size());
    std::ofstream file(folder / (step + ".bin"), std::ios::binary);
    for (int64_t plane = 0; plane < node->ne[2]; plane++)  // a view's rows may lie apart
        for (int64_t row = 0; row < node->ne[1]; row++)
            file.write(&bytes[plane * node->nb[2] + row * node->nb[1]], node->ne[0] * 4);
    listed[step] = (node->type == GGML_TYPE_I32 ? "int32 " : "float32 ") +
                   std::to_string(ggml_nelements(node));
    return true;
}

// A layer's first norm and first sum are named after what lies between them.
std::string final_name(const std::string &step) {
    const std::string name = std::regex_replace(step, std::regex("attention"), "delta");
    const std::string layer = step.substr(0, step.find("attention"));
    if (!listed.count(layer + "delta.output")) return step;
    std::filesystem::rename(folder / (step + ".bin"), folder / (name + ".bin"));
    return name;
}

int fail(const char *message) {
    std::cerr << message << "\n";
    return 2;
}

int main(int count, char **arguments) {
    if (count != 4) return fail("usage: dump_llama_cpp MODEL.gguf FOLDER TEXT");
    const std::string text = arguments[3];
    std::filesystem::create_directories(folder = arguments[2]);

    // "operands ggml" below describes the CPU backend. With another, declare "operands int8".
    ggml_backend_load_all();
    for (size_t index = ggml_backend_reg_count(); index-- > 0;)
        if (ggml_backend_reg_t backend = ggml_backend_reg_get(index);
            ggml_backend_reg_name(backend) != std::string("CPU"))
            ggml_backend_unload(backend);

    llama_model *model = llama_model_load_from_file(arguments[1], llama_model_default_params());
    if (!model) return fail("cannot load the model");
    if (llama_model_is_hybrid(model))  // Qwen3.5, in which this name means another norm
        by_weight["post_attention_norm"] = "mlp.norm";
    else
        by_weight.erase("attn_qkv");  // Q, K and V fused, which is no step
    std::vector<llama_token> ids(text.size() + 8);
    ids.resize(llama_tokenize(llama_model_get_vocab(model), text.data(), text.size(), ids.data(),
                              ids.size(), /* add_special */ true, /* parse_special */ true));

    llama_context_params settings = llama_context_default_params();
    settings.n_ctx = settings.n_batch = settings.n_ubatch = ids.size() + 1;  // one pass
    settings.cb_eval = on_node;
    llama_context *context = llama_init_from_model(model, settings);
    if (!context) return fail("cannot make a context");
    if (llama_decode(context, llama_batch_get_one(ids.data(), ids.size())))
        return fail("cannot run the prompt");

    std::ofstream index(folder / "index.txt");
    index << "qref-trace 1\nruntime llama.cpp\ncontainer gguf\n"
          << "operands ggml\ncache float16\nattention-sums float16\nids";
    for (llama_token id : ids) index << " " << id;
    for (const auto &[step, entry] : listed) index << "\narray " << final_name(step) << " " << entry;
    index << "\nend\n";
    llama_free(context);
    llama_model_free(model);
}
