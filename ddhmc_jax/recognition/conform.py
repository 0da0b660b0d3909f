"""Whether a clip can be compared with a gallery's."""

from dataclasses import replace

from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.clips.tracks import listed


def conformed(name: str, clip: object, example: Clip) -> Clip:
    """The clip with its points in the example's order. Units and frame rates may differ."""
    if not isinstance(clip, Clip):
        raise TypeError(
            f"`{name}` must be a Clip, not a {type(clip).__name__}. Make one with `read`, "
            "`Clip.from_tracks` or `Clip.from_silhouettes`."
        )
    if (clip.masks is None) != (example.masks is None):
        raise ValueError(
            f"`{name}` is {clip}, but the gallery's are like {example}: only one has masks. "
            "For a video, call `silhouettes`."
        )
    if clip.masks is not None:
        return (
            clip
            if clip.frames is None or example.frames is not None
            else replace(clip, frames=None)
        )
    own, wanted = ([point.casefold() for point in c.points] for c in (clip, example))
    are_named = len(own) > 1 and not any(all(map(str.isdigit, names)) for names in (own, wanted))
    if len(own) != len(wanted) or (are_named and set(own) != set(wanted)):
        raise ValueError(
            f"`{name}` has {len(own)} points and the gallery {len(wanted)}. Only one of them has "
            f"{listed(sorted(set(own) ^ set(wanted)))}. Keep the shared points with `Clip.select`."
        )
    dims = clip.positions.shape[-1], example.positions.shape[-1]
    if dims[0] != dims[1]:
        raise ValueError("`{}` has points in {}-D, but the gallery in {}-D.".format(name, *dims))
    is_upside_down = dims[0] == 2 and None not in (clip.up, example.up) and clip.up != example.up
    if is_upside_down or (dims[0] == 3 and example.up and not clip.up):
        raise ValueError(
            f"`{name}` has up={clip.up!r}, but the gallery {example.up!r}. Pass `up=`."
        )
    if not are_named or own == wanted:
        return clip
    order, tracks = [own.index(point) for point in wanted], clip.tracks
    columns = {"positions": tracks.positions[:, order], "missing": tracks.missing[:, order]}
    names = {"points": example.points, "owners": example.tracks.owners}
    return replace(clip, given_tracks=tracks._replace(**columns, **names))
