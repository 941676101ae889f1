"""The plan hashes of format 1, by which its interrupted runs are recognized and resumed."""

import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from fishlib.migrations import FORMAT_2_SETTING_NAMES, rename_settings
from fishlib.provenance import hash_files, hash_json
from study.datasets.loading import hash_manifest
from study.datasets.manifest import Manifest

# The setting names and file hashes that went into the plans of the last format 1 release.
FORMAT_1_PLAN_INPUTS = Path(__file__).with_name("format_1_plans.json")


def hash_format_1_plan(
    settings: dict[str, Any],
    non_default_settings: dict[str, Any],
    components: Collection[str],
    manifests: Iterable[Manifest],
    upstream_hashes: Mapping[str, str],
) -> str:
    """Return the hash that identified a run's plan in format 1 checkpoints and records.

    Args:
        settings: The run's complete settings.
        non_default_settings: Those of `settings` that differ from their defaults.
        components: The run's components in `fishlib.versions`.
        manifests: Those of every data set that the run depends on.
        upstream_hashes: The format 1 plan hash of each run whose weights it needs.
    """
    plan_inputs = json.loads(FORMAT_1_PLAN_INPUTS.read_bytes())
    dependency_hashes = dict(upstream_hashes)
    for manifest in manifests:
        dependency_hashes |= hash_files(manifest.list_paths())
        # A manifest whose descriptive fields were edited since then keeps its earlier file hashes.
        dependency_hashes |= plan_inputs["manifests"].get(hash_manifest(manifest), {})
    for group in plan_inputs["sources"]:
        if set(group["components"]).intersection(components):
            dependency_hashes |= group["hashes"]
    old_names = {new: old for old, new in FORMAT_2_SETTING_NAMES.items()}
    settings = _drop_later_defaults(
        rename_settings(settings, old_names),
        rename_settings(non_default_settings, old_names),
        plan_inputs["setting_names"],
    )
    return hash_json({"settings": settings, "rests_on": dependency_hashes})


def _drop_later_defaults(value: Any, non_default: Any, known_names: Collection[str]) -> Any:
    """Remove from `value`, at any depth, each setting that is not known and has its default."""
    if isinstance(value, list) and non_default:
        pairs = zip(value, non_default, strict=True)
        return [_drop_later_defaults(*pair, known_names) for pair in pairs]
    if isinstance(value, dict):
        return {
            name: _drop_later_defaults(item, non_default.get(name, {}), known_names)
            for name, item in value.items()
            if name in known_names or name in non_default
        }
    return value
