# The families of transformers that the estimator knows, by `model_type`. Each has the settings that
# its class reads, with the values that it takes when a config.json leaves them out. `null` is a
# value that follows from others. shapes.py says what each setting means, and what configs call it.
# scripts/count_hub_models.py checks every family against transformers' own models.
llama:
  {gated: true, width: 4096, layers: 32, heads: 32, kv_heads: null, head_size: null, hidden: 11008,
   vocabulary: 32000, tied: false}
mistral:
  {gated: true, width: 4096, layers: 32, heads: 32, kv_heads: 8, head_size: null, hidden: 14336,
   vocabulary: 32000, tied: false, window: 4096}
ministral:
  {gated: true, width: 4096, layers: 32, heads: 32, kv_heads: 8, head_size: null, hidden: 14336,
   vocabulary: 32000, tied: false, window: 4096, layer_types: null}
mixtral:
  {gated: true, width: 4096, layers: 32, heads: 32, kv_heads: 8, head_size: null, hidden: 14336,
   vocabulary: 32000, tied: false, window: null, experts: 8, experts_per_token: 2}
qwen2:
  {gated: true, width: 4096, layers: 32, heads: 32, kv_heads: 32, hidden: 22016, vocabulary: 151936,
   tied: false, window: 4096, use_sliding_window: false, max_window_layers: 28, layer_types: null,
   head_size: null}
qwen2_moe:
  {gated: true, width: 2048, layers: 24, heads: 16, kv_heads: 16, hidden: 5632, vocabulary: 151936,
   tied: false, window: 4096, use_sliding_window: false, max_window_layers: 28, experts: 60,
   experts_per_token: 4, expert_hidden: 1408, shared_hidden: 5632, sparse_every: 1,
   dense_layers: null, layer_types: null, head_size: null, listed_windows: true}
qwen3:
  {gated: true, width: 4096, layers: 32, heads: 32, kv_heads: 32, head_size: 128, hidden: 22016,
   vocabulary: 151936, tied: false, window: 4096, use_sliding_window: false, max_window_layers: 28,
   layer_types: null}
qwen3_moe:
  {gated: true, width: 2048, layers: 24, heads: 32, kv_heads: 4, hidden: 6144, vocabulary: 151936,
   tied: false, window: 4096, use_sliding_window: false, experts: 128, experts_per_token: 8,
   expert_hidden: 768, sparse_every: 1, dense_layers: null, head_size: null}
gemma:
  {gated: true, width: 3072, layers: 28, heads: 16, kv_heads: 16, head_size: 256, hidden: 24576,
   vocabulary: 256000, tied: true}
gemma2:
  {gated: true, width: 2304, layers: 26, heads: 8, kv_heads: 4, head_size: 256, hidden: 9216,
   vocabulary: 256000, tied: true, window: 4096, layer_types: null, full_every: 2}
gemma3_text:
  {gated: true, width: 2304, layers: 26, heads: 8, kv_heads: 4, head_size: 256, hidden: 9216,
   vocabulary: 262208, tied: true, window: 4096, layer_types: null, full_every: 6}
phi:
  {gated: false, width: 2048, layers: 24, heads: 32, kv_heads: null, hidden: 8192,
   vocabulary: 51200, tied: false, head_size: null}
phi3:
  {gated: true, width: 3072, layers: 32, heads: 32, kv_heads: null, hidden: 8192, vocabulary: 32064,
   tied: false, window: null, head_size: null}
phimoe:
  {gated: true, width: 4096, layers: 32, heads: 32, kv_heads: 8, hidden: 6400, vocabulary: 32064,
   tied: false, window: null, experts: 16, experts_per_token: 2, head_size: null}
olmo:
  {gated: true, width: 4096, layers: 32, heads: 32, kv_heads: null, hidden: 11008,
   vocabulary: 50304, tied: false, head_size: null}
olmo2:
  {gated: true, width: 4096, layers: 32, heads: 32, kv_heads: null, hidden: 11008,
   vocabulary: 50304, tied: false, head_size: null}
olmo3:
  {gated: true, width: 4096, layers: 32, heads: 32, kv_heads: null, hidden: 11008,
   vocabulary: 50304, tied: false, window: 4096, layer_types: null, head_size: null, full_every: 4}
olmoe:
  {gated: true, width: 2048, layers: 16, heads: 16, kv_heads: null, hidden: 2048, vocabulary: 50304,
   tied: false, experts: 64, experts_per_token: 8, head_size: null}
granite:
  {gated: true, width: 4096, layers: 32, heads: 32, kv_heads: null, hidden: 11008,
   vocabulary: 32000, tied: false, head_size: null}
granitemoe:
  {gated: true, width: 4096, layers: 32, heads: 32, kv_heads: null, hidden: 11008,
   vocabulary: 32000, tied: false, experts: 8, experts_per_token: 2, head_size: null}
granitemoeshared:
  {gated: true, width: 4096, layers: 32, heads: 32, kv_heads: null, hidden: 11008,
   vocabulary: 32000, tied: false, experts: 8, experts_per_token: 2, shared_hidden: 0,
   head_size: null}
cohere:
  {gated: true, width: 8192, layers: 40, heads: 64, kv_heads: null, hidden: 22528,
   vocabulary: 256000, tied: true, head_size: null}
cohere2:
  {gated: true, width: 8192, layers: 40, heads: 64, kv_heads: null, hidden: 22528,
   vocabulary: 256000, tied: true, window: 4096, layer_types: null, full_every: 4}
stablelm:
  {gated: true, width: 2560, layers: 32, heads: 32, kv_heads: 32, hidden: 6912, vocabulary: 50304,
   tied: false}
smollm3:
  {gated: true, width: 2048, layers: 36, heads: 16, kv_heads: 4, hidden: 11008, vocabulary: 128256,
   tied: true, window: null, use_sliding_window: false, layer_types: null, head_size: null,
   listed_windows: true}
glm:
  {gated: true, width: 4096, layers: 40, heads: 32, kv_heads: 2, head_size: 128, hidden: 13696,
   vocabulary: 151552, tied: false}
glm4:
  {gated: true, width: 4096, layers: 40, heads: 32, kv_heads: 2, head_size: 128, hidden: 13696,
   vocabulary: 151552, tied: false}
glm4_moe:
  {gated: true, width: 4096, layers: 46, heads: 96, kv_heads: 8, hidden: 10944, vocabulary: 151552,
   tied: false, experts: 128, experts_per_token: 8, expert_hidden: 1408, shared_experts: 1,
   first_sparse_layer: 1, head_size: null}
gpt_oss:
  {gated: true, width: 2880, layers: 36, heads: 64, kv_heads: 8, head_size: 64, hidden: 2880,
   vocabulary: 201088, tied: false, window: 128, experts: 128, experts_per_token: 4,
   layer_types: null, full_every: 2}
llama4_text:
  {gated: true, width: 5120, layers: 48, heads: 40, kv_heads: 8, head_size: 128, hidden: 8192,
   vocabulary: 202048, tied: false, window: 8192, experts: 16, experts_per_token: 1,
   sparse_every: 1, sparse_layers: null, dense_hidden: 16384, layer_types: null, full_every: 4,
   shared_experts: 1, no_rope_layers: null}
ernie4_5:
  {gated: true, width: 1024, layers: 18, heads: 16, kv_heads: 2, head_size: 128, hidden: 3072,
   vocabulary: 103424, tied: true}
ernie4_5_moe:
  {gated: true, width: 2560, layers: 28, heads: 20, kv_heads: 4, hidden: 12288, vocabulary: 103424,
   tied: true, experts: 64, experts_per_token: 6, expert_hidden: 1536, shared_experts: 2,
   first_sparse_layer: 1, last_sparse_layer: -1, sparse_every: 1, head_size: null}
starcoder2:
  {gated: false, width: 3072, layers: 30, heads: 24, kv_heads: 2, hidden: 12288, vocabulary: 49152,
   tied: true, window: null, head_size: null}
gpt2:
  {gated: false, width: 768, layers: 12, heads: 12, hidden: null, vocabulary: 50257, tied: true,
   positions: 1024}
gpt_bigcode:
  {gated: false, width: 768, layers: 12, heads: 12, hidden: null, vocabulary: 50257, tied: true,
   multi_query: true, positions: 1024}
gptj:
  {gated: false, width: 4096, layers: 28, heads: 16, hidden: null, vocabulary: 50400, tied: false}
gpt_neox:
  {gated: false, width: 6144, layers: 44, heads: 64, hidden: 24576, vocabulary: 50432, tied: false}
opt:
  {gated: false, width: 768, layers: 12, heads: 12, hidden: 3072, vocabulary: 50272, tied: true,
   embedding_width: null, positions: 2048}
bloom:
  {gated: false, width: 64, layers: 2, heads: 8, vocabulary: 250880, tied: true}
falcon:
  {gated: false, width: 4544, layers: 32, heads: 71, kv_heads: null, hidden: null,
   vocabulary: 65024, tied: true, multi_query: true, new_decoder_architecture: false}
bert:
  {gated: false, width: 768, layers: 12, heads: 12, hidden: 3072, vocabulary: 30522, tied: true,
   positions: 512, stacks: encoder}
roberta:
  {gated: false, width: 768, layers: 12, heads: 12, hidden: 3072, vocabulary: 50265, tied: true,
   positions: 512, stacks: encoder}
xlm-roberta:
  {gated: false, width: 768, layers: 12, heads: 12, hidden: 3072, vocabulary: 30522, tied: true,
   positions: 512, stacks: encoder}
distilbert:
  {gated: false, width: 768, layers: 6, heads: 12, hidden: 3072, vocabulary: 30522, tied: true,
   positions: 512, stacks: encoder}
deepseek_v2:
  {gated: true, width: 4096, layers: 32, heads: 32, kv_heads: null, head_size: null, hidden: 11008,
   vocabulary: 102400, tied: false, experts: 64, experts_per_token: null, expert_hidden: 1407,
   shared_experts: 2, first_sparse_layer: 0, sparse_every: 1, latent_rank: 512, query_rank: 1536,
   unturned_size: 128, rotary_size: 64, value_size: 128}
deepseek_v3:
  {gated: true, width: 7168, layers: 61, heads: 128, kv_heads: null, head_size: null, hidden: 18432,
   vocabulary: 129280, tied: false, experts: 256, experts_per_token: 8, expert_hidden: 2048,
   shared_experts: 1, first_sparse_layer: 3, sparse_every: 1, latent_rank: 512, query_rank: 1536,
   unturned_size: 128, rotary_size: 64, value_size: 128}
t5:
  {activation: relu, width: 512, layers: 6, decoder_layers: null, heads: 8, head_size: 64,
   hidden: 2048, vocabulary: 32128, tied: true, stacks: both}
mt5:
  {activation: gated-gelu, width: 512, layers: 8, decoder_layers: null, heads: 6, head_size: 64,
   hidden: 1024, vocabulary: 250112, tied: true, stacks: both}
bart:
  {gated: false, width: 1024, layers: 12, decoder_layers: 12, heads: 16, hidden: 4096,
   decoder_hidden: 4096, vocabulary: 50265, tied: true, positions: 1024, stacks: both}
mbart:
  {gated: false, width: 1024, layers: 12, decoder_layers: 12, heads: 16, hidden: 4096,
   decoder_hidden: 4096, vocabulary: 50265, tied: true, positions: 1024, stacks: both}
pegasus:
  {gated: false, width: 1024, layers: 12, decoder_layers: 12, heads: 16, hidden: 4096,
   decoder_hidden: 4096, vocabulary: 50265, tied: true, positions: 1024, stacks: both}
