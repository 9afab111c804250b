"""A model from its settings."""

from carnet.errors import require
from carnet.models.backbones.base import Backbone
from carnet.models.model import CaptionModel
from carnet.settings.component import parameters_of, require_known_keys
from carnet.settings.model import ModelSettings
from carnet.text.tokenizer import Tokenizer

COMPONENTS = {
    "head": {
        "pooled": "carnet.models.heads:PooledHead",
        "grid": "carnet.models.heads:GridHead",
        "mapping": "carnet.models.heads:MappingHead",
        "highway": "carnet.models.heads:HighwayHead",
    },
    "attention": {
        "soft": "carnet.models.attention:SoftAttention",
        "dot": "carnet.models.attention:DotAttention",
    },
    "decoder": {
        "vI": "carnet.models.decoders.inject:VI",
        "vH": "carnet.models.decoders.inject:VH",
        "vHC": "carnet.models.decoders.inject:VHC",
        "vHCAttention": "carnet.models.decoders.attend:VHCAttention",
        "updown": "carnet.models.decoders.updown:UpDown",
        "transformer": "carnet.models.decoders.transformer:Transformer",
        "language_model": "carnet.models.decoders.language_model:LanguageModel",
        "hierarchical": "carnet.models.decoders.hierarchical:Hierarchical",
    },
}


def build_model(
    settings: ModelSettings, backbone: Backbone | None, feature_dim: int, tokenizer: Tokenizer
) -> CaptionModel:
    require(
        settings.head.arguments.get("encoder_dim", True) is not None
        or settings.head.name == "grid",
        "encoder_dim=null leaves regions unprojected, which only head=grid can do.",
    )
    head_class = settings.head.resolve(COMPONENTS["head"])
    pooled_dim = backbone.pooled_dim if backbone else feature_dim
    if not getattr(head_class, "reads_regions", True):
        feature_dim = pooled_dim
    head = settings.head.bind(head_class, feature_dim=feature_dim, pooled_dim=pooled_dim)()

    attention = None
    if settings.attention.label == "none":
        require_known_keys("attention", settings.attention.arguments, [])
    else:
        attention_class = settings.attention.resolve(COMPONENTS["attention"])
        attention = settings.attention.bind(attention_class, memory_dim=head.memory_dim)
    make_decoder = settings.decoder.bind(
        settings.decoder.resolve(COMPONENTS["decoder"]),
        vocabulary_size=len(tokenizer),
        tokenizer=tokenizer,
        memory_dim=head.memory_dim,
        attention=attention,
    )
    name = settings.decoder.label
    if "attention" in make_decoder.keywords:
        optional = parameters_of(make_decoder.func)["attention"].default is None
        require(attention or optional, f"decoder={name} needs attention. Choose from: soft, dot.")
        require(
            head.gives_regions or not attention,
            f"decoder={name} needs regions. Use head=grid or head=highway"
            + (", or attention=none." if optional else "."),
        )
    else:
        require(
            attention is None,
            f"decoder={name} does not attend. Use attention=none, or choose a decoder from: "
            "vHCAttention, updown, transformer, hierarchical.",
        )
    decoder = make_decoder()
    decoder.adopt(tokenizer.special)
    return CaptionModel(backbone, head, decoder, tokenizer)
