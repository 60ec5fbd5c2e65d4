"""Sets, through PyTorch and transformers."""

import importlib.util
import json
import os
import re
from pathlib import Path
from typing import Any

import pytest
from conftest import PACKAGE, Daemon, mappings, run_python

import gpuhost

if "torch" not in os.environ.get("GPUHOST_REQUIRE", "").split(",") and not all(
    map(importlib.util.find_spec, ("torch", "transformers"))
):
    pytest.skip("needs PyTorch and transformers", allow_module_level=True)
os.environ["HF_HUB_OFFLINE"] = "1"

import tokenizers
import torch
import transformers
from torch import nn

ROOT = PACKAGE.parents[3]
STORIES = ROOT.parent / "shared/testdata/stories260K"
TOKENS = torch.tensor([[1, 2, 3, 4, 9, 30]])
SMALL = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def save(folder: Path, kind: str, **config: Any) -> Path:
    settings = transformers.AutoConfig.for_model(kind, **SMALL, **config)
    transformers.AutoModelForCausalLM.from_config(settings).save_pretrained(folder)
    return folder


def save_llama(folder: Path, tied: bool = True) -> Path:
    words = ["<unk>", "Once", "upon", "a", "time", *map(str, range(27))]
    vocabulary = tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>")
    tokenizer = tokenizers.Tokenizer(vocabulary)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    wrapper = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="26")
    wrapper.save_pretrained(folder)
    return save(folder, "llama", intermediate_size=24, tie_word_embeddings=tied)


def copies(module: nn.Module) -> list[str]:
    mapped = [addresses for addresses, _ in mappings()]
    state = module.state_dict()
    return [name for name, t in state.items() if not any(t.data_ptr() in m for m in mapped)]


def assert_same_logits(model: Any, folder: Path) -> None:
    want = transformers.AutoModelForCausalLM.from_pretrained(folder)(TOKENS).logits
    assert want.std() > 0
    assert torch.equal(model(TOKENS).logits, want)


@pytest.mark.parametrize("tied", [True, False])
def test_a_llama_is_the_same_as_from_its_folder(daemon: Daemon, tmp_path: Path, tied: bool) -> None:
    daemon.cli("put", "put", save_llama(tmp_path, tied))
    gpuhost.publish("published", transformers.AutoModelForCausalLM.from_pretrained(tmp_path))
    assert len({info.bytes for info in gpuhost.list_sets()}) == 1
    for name in ("put", "published"):
        model = gpuhost.attach(name).to_transformers()
        assert_same_logits(model, tmp_path)
        assert copies(model) == []
        assert (model.lm_head.weight is model.model.embed_tokens.weight) == tied
    assert gpuhost.attach("put").to_tokenizer().encode("Once upon a time") == [1, 2, 3, 4]


def test_stories260k_tells_its_story(daemon: Daemon) -> None:
    if not STORIES.exists():
        pytest.skip(f"needs {STORIES}")
    daemon.cli("put", "stories", STORIES / "folder")
    model = gpuhost.attach("stories").to_transformers()
    story = model.generate(torch.tensor([[1]]), max_new_tokens=200, do_sample=False)
    assert story[0, 1:].tolist() == json.loads((STORIES / "greedy.json").read_text())["tokens"]
    assert copies(model) == []


def test_converted_weights_are_named_and_can_be_shared(daemon: Daemon, tmp_path: Path) -> None:
    save(tmp_path, "mixtral", intermediate_size=24, num_key_value_heads=2, num_local_experts=2)
    daemon.cli("put", "a", tmp_path)
    with pytest.warns(RuntimeWarning, match=r"converted model\.layers\.0\.mlp\.experts"):
        gpuhost.publish("b", gpuhost.attach("a").to_transformers())
    model = gpuhost.attach("b").to_transformers()
    assert_same_logits(model, tmp_path)
    assert copies(model) == []


def test_a_weight_that_transformers_only_copies_is_shared(daemon: Daemon, tmp_path: Path) -> None:
    want = transformers.BertForMaskedLM(transformers.BertConfig(**SMALL)).eval()
    nn.init.normal_(want.cls.predictions.bias)
    want.save_pretrained(tmp_path)
    daemon.cli("put", "a", tmp_path)
    model = gpuhost.attach("a").to_transformers()
    assert torch.equal(model(TOKENS).logits, want(TOKENS).logits)
    assert copies(model) == []


def test_a_component_with_a_class_and_a_type_of_its_own(daemon: Daemon, tmp_path: Path) -> None:
    llama = transformers.AutoModelForCausalLM.from_pretrained(save_llama(tmp_path))
    state = {f"text.{name}": t.bfloat16() for name, t in llama.state_dict().items()}
    files = {"text/config.json": (tmp_path / "config.json").read_bytes()}  # which says float32
    gpuhost.publish("a", {**state, "unet.w": torch.ones(1)}, side_files=files)
    for model_class in (transformers.LlamaModel, transformers.AutoModel):
        model = gpuhost.attach("a").to_transformers(model_class, subfolder="text")
        assert (type(model), model.dtype) == (transformers.LlamaModel, torch.bfloat16)
        assert copies(model) == []


@pytest.mark.parametrize("model_class", [None, transformers.AutoModelForCausalLM])
def test_options_act_as_on_a_folder(daemon: Daemon, tmp_path: Path, model_class: Any) -> None:
    daemon.cli("put", "a", save(tmp_path, "gpt2"))
    tensors = gpuhost.attach("a")
    model = tensors.to_transformers(model_class, output_hidden_states=True, use_cache=False)
    assert tensors.to_transformers(model_class, eos_token_id=None).config.eos_token_id is None
    assert len(model(TOKENS).hidden_states) == 3
    assert (model.config.use_cache, model.generation_config.use_cache) == (False, False)
    with pytest.warns(RuntimeWarning, match="converted"):
        half = tensors.to_transformers(model_class, torch_dtype=torch.float16, config=None)
    assert half.dtype == torch.float16


def test_a_class_takes_its_part_of_the_config(daemon: Daemon, tmp_path: Path) -> None:
    part = {**SMALL, "intermediate_size": 24}
    config = transformers.CLIPConfig(text_config=part, vision_config={**part, "image_size": 32})
    transformers.CLIPModel(config).save_pretrained(tmp_path)
    daemon.cli("put", "a", tmp_path)
    got = gpuhost.attach("a").to_transformers(transformers.CLIPTextModel)
    want = transformers.CLIPTextModel.from_pretrained(tmp_path)
    assert torch.equal(got(TOKENS)[0], want(TOKENS)[0])


def test_an_older_config_says_how_to_generate(daemon: Daemon, tmp_path: Path) -> None:
    (save(tmp_path, "gpt2") / "generation_config.json").unlink()
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "num_beams": 3, "max_length": 9}))
    daemon.cli("put", "a", tmp_path)
    got = gpuhost.attach("a").to_transformers()
    assert (got.generation_config.num_beams, got.generation_config.max_length) == (3, 9)
    want = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert torch.equal(got.generate(TOKENS), want.generate(TOKENS))


def test_what_is_no_whole_model_is_refused(daemon: Daemon, tmp_path: Path) -> None:
    llama = transformers.AutoModelForCausalLM.from_pretrained(save_llama(tmp_path))
    state = llama.state_dict()
    del state["model.norm.weight"]
    gpuhost.publish("bare", state)
    with pytest.raises(gpuhost.Error, match=r"no config\.json"):
        gpuhost.attach("bare").to_transformers()
    with pytest.raises(gpuhost.Error, match=r"lacks: model\.norm\.weight"):
        gpuhost.attach("bare").to_transformers(config=llama.config)
    gpuhost.publish("whole", llama)
    with pytest.raises(gpuhost.Error, match="no tokenizer"):
        gpuhost.attach("whole").to_tokenizer()


def test_a_tokenizer_needs_its_vocabulary_if_it_has_one(daemon: Daemon) -> None:
    def load(kind: str) -> Any:
        settings = json.dumps({"tokenizer_class": kind}).encode()
        files = {"tokenizer_config.json": settings, "special_tokens_map.json": b"{}"}
        gpuhost.publish("a", {}, side_files=files)
        return gpuhost.attach("a").to_tokenizer()

    assert load("ByT5Tokenizer").encode("hi") == [ord("h") + 3, ord("i") + 3, 1]
    with pytest.raises(gpuhost.Error, match="no tokenizer's vocabulary"):
        load("GPT2Tokenizer")


def test_weights_stay_on_a_device_that_is_not_the_host(tmp_path: Path) -> None:
    llama = transformers.AutoModelForCausalLM.from_pretrained(save_llama(tmp_path))
    state = {name: t.to("meta") for name, t in llama.state_dict().items()}  # these cannot move
    model = gpuhost._transformers.model(state, "meta", {}, "", None, {"config": llama.config})
    assert all(type(t) is nn.Parameter and t.is_meta for t in model.parameters())
    assert model.model.rotary_emb.inv_freq.is_meta


class Network(nn.Module):
    def __init__(self, width: int = 4) -> None:
        super().__init__()
        self.embedding, self.norm = nn.Embedding(32, width), nn.BatchNorm1d(width)
        self.rnn, self.head = nn.GRU(width, width), nn.Linear(width, 32)
        self.head.weight = self.embedding.weight
        self.register_buffer("scale", torch.tensor(3.0), persistent=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.rnn(self.norm(self.embedding(tokens[0])))[0]) * self.scale


def empty_network(width: int = 4) -> Network:
    with torch.device("meta"):
        network = Network(width)
    network.scale = torch.tensor(3.0)
    return network


@pytest.mark.parametrize("omitted", [None, "head.weight", "embedding.weight"])
def test_a_module_is_filled_and_keeps_its_ties(daemon: Daemon, omitted: str | None) -> None:
    want = Network().eval()
    gpuhost.publish("a", {f"net.{k}": t for k, t in want.state_dict().items() if k != omitted})
    got = gpuhost.attach("a").load_into(empty_network(), prefix="net.").eval()
    assert torch.equal(got(TOKENS), want(TOKENS))
    assert got.head.weight is got.embedding.weight
    assert copies(got) == []


def test_a_buffer_that_is_not_persistent_may_come_from_the_set(daemon: Daemon) -> None:
    gpuhost.publish("a", {**Network().state_dict(), "scale": torch.tensor(5.0), "x": TOKENS})
    with torch.device("meta"):
        network = Network()
    assert gpuhost.attach("a").load_into(network, strict=False).scale == 5


class Scaled(nn.Linear):
    factor = 1

    def get_extra_state(self) -> torch.Tensor:
        return torch.tensor(self.factor, device="cpu")

    def set_extra_state(self, state: torch.Tensor) -> None:
        self.factor = int(state)


def test_a_module_gets_its_extra_state(daemon: Daemon) -> None:
    want = nn.Sequential(Scaled(2, 2))
    want[0].factor = 7
    gpuhost.publish("with", want)
    gpuhost.publish("without", nn.Sequential(nn.Linear(2, 2)))
    got = nn.Sequential(Scaled(2, 2, device="meta"))
    with pytest.raises(gpuhost.Error, match=r"the set lacks: 0\._extra_state$"):
        gpuhost.attach("without").load_into(got)
    assert gpuhost.attach("with").load_into(got)[0].factor == 7


def test_one_error_names_all_that_does_not_fit(daemon: Daemon) -> None:
    state = {**Network().state_dict(), "head.weight": torch.ones(32, 4), "more": TOKENS}
    state["norm.bias"] = state.pop("head.bias")
    gpuhost.publish("a", state)
    with torch.device("meta"):
        network = Network()
        network.head.mask = torch.ones(1)
        network.head.tables = [network.norm.weight, network.norm.running_var]
    with pytest.raises(gpuhost.Error) as caught:
        gpuhost.attach("a").load_into(network)
    assert [line.rpartition(": ")[2] for line in str(caught.value).splitlines()] == [
        "the set does not fit the Network",
        "head.bias",
        "more",
        "norm.bias is [32] and not [4]",
        "embedding.weight and head.weight",
        "scale, head.mask, head.tables",
    ]
    assert all(t.is_meta for t in network.state_dict().values())


def test_publish_keeps_every_type_and_view(daemon: Daemon) -> None:
    square = torch.arange(16.0).reshape(4, 4)
    state = {"w": square, "tied": square.detach(), "turned": square.T, "row": square[0]}
    state |= {"none": square[:0], "nil": square[:0], "scalar": square[1, 1]}
    for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float4_e2m1fn_x2):
        state[str(dtype)] = square.to(torch.uint8).view(dtype)
    gpuhost.publish("a", state)
    tensors = gpuhost.attach("a")
    assert tensors.ties == {"tied": "w"}
    for name, got in tensors.to_torch().items():
        assert (got.dtype, got.shape) == (state[name].dtype, state[name].shape)
        assert torch.equal(*(t.reshape(-1).view(torch.uint8) for t in (got, state[name])))


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ({"epoch": 3, "model": {}}, "not plain, dense tensors: epoch, model"),
        (nn.Linear(1, 1, device="meta"), "meta device: weight, bias"),
        (TOKENS, "neither a module nor a state dict"),
    ],
)
def test_what_cannot_be_published(daemon: Daemon, source: Any, text: str) -> None:
    with pytest.raises(gpuhost.Error, match=text):
        gpuhost.publish("a", source)


def test_an_operation_in_place_changes_only_this_process(daemon: Daemon) -> None:
    gpuhost.publish("a", {"x": torch.ones(3)})
    assert gpuhost.attach("a").to_torch()["x"].add_(1).tolist() == [2, 2, 2]
    assert gpuhost.attach("a").to_torch()["x"].tolist() == [1, 1, 1]


def examples_of(page: str) -> str:
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


PAGES = [
    "README.md",
    "clients/python/README.md",
    *(f"docs/{p.name}" for p in ROOT.glob("docs/*.md")),
]

# What a page's examples take for granted. Each of these also ends its page's endless loop.
SURROUNDINGS = {
    "docs/frames.md": """
import gpuhost, sys
ring = gpuhost.create("camera", dict.fromkeys("abc", ("uint8", [4])), semaphores=["ready", "free"])
ring.commit()
ring.semaphores["ready"].signal(5)
def model(frame):
    assert frame.shape == (4,)
    if ring.semaphores["free"].value == 4:
        sys.exit()
""",
    "docs/restarts.md": """
import gpuhost, sys, torch
def serve_a_batch(weights):
    if "new" in weights:
        sys.exit()
    gpuhost.publish("llama", {"new": torch.ones(1)})
""",
}


@pytest.mark.parametrize("page", sorted(filter(examples_of, PAGES)))
def test_the_manuals_examples(daemon: Daemon, tmp_path: Path, page: str) -> None:
    daemon.cli("put", "llama", save_llama(tmp_path))
    result = run_python(SURROUNDINGS.get(page, "") + examples_of(page))
    assert result.returncode == 0, result.stderr


def test_the_package_imports_no_framework() -> None:
    frameworks = "{'torch', 'transformers', 'numpy'}"
    assert run_python(f"import gpuhost, sys; print({frameworks} & {{*sys.modules}})").stdout == (
        "set()\n"
    )
