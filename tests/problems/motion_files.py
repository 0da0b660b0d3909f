"""Small motion files, and slow, plain calculations of what they mean."""

import numpy as np
from scipy.spatial.transform import Rotation

ASF = """# A pelvis with two legs
:version 1.10
:units
  length 0.45
  angle deg
:root
  order TX TY TZ RX RY RZ
  axis XYZ
  position 0 0 0
  orientation 0 0 0
:bonedata
  begin
    name lfemur
    direction 0.6 -0.8 0
    length 7
    axis 10 -30 20 {order}
    dof {dofs}
    limits (-160 20)
           (-70 70)
           (-60 70)
  end
  begin
    name ltibia
    direction 0 -1 0
    length 8
    axis 0 0 20 XYZ
    dof rx
  end
  begin
    name rfemur
    direction -0.6 -0.8 0
    length 7
    axis 0 0 0 XYZ
  end
:hierarchy
  begin
    root lfemur rfemur
    lfemur ltibia
  end
"""

BVH = """HIERARCHY
ROOT Hips
{{
  OFFSET 0 0 0
  CHANNELS 6 Xposition Yposition Zposition {turns}
  JOINT Left Knee
  {{
    OFFSET 1 -4 0.5
    CHANNELS 3 {turns}
    End Site
    {{
      OFFSET 0 -4 1
    }}
  }}
  JOINT Head
  {{
    OFFSET 0 5 0
    CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation
  }}
}}
MOTION
Frames: {frames}
Frame Time: 0.0083333
"""


def row(values):
    return " ".join(f"{value:.5f}" for value in values)


def asf_text(order="XYZ"):
    return ASF.format(order=order, dofs=" ".join(f"r{axis}" for axis in order.lower()))


def amc_text(frames=6):
    values = np.random.default_rng(0).uniform(-80, 80, (frames, 10))
    return ":FULLY-SPECIFIED\n:DEGREES\n" + "".join(
        f"{index}\nroot {row(v[:6])}\nlfemur {row(v[6:9])}\nltibia {row(v[9:])}\n"
        for index, v in enumerate(values, 1)
    )


def bvh_text(order="ZXY", frames=6):
    values = np.random.default_rng(0).uniform(-80, 80, (frames, 15))
    turns = " ".join(f"{axis}rotation" for axis in order)
    return BVH.format(turns=turns, frames=frames) + "".join(f"{row(v)}\n" for v in values)


def plain_bvh(text):
    """Positions of the joints, by 4 x 4 matrices."""
    head, motion = text.split("MOTION")
    data = np.array(motion.split()[5:], float).reshape(int(motion.split()[1]), -1)
    words, stack, used, joints = head.split(), [np.eye(4)], 0, []
    for at, word in enumerate(words):
        if word == "OFFSET":
            local = np.tile(np.eye(4), (len(data), 1, 1))
            local[:, :3, 3] = np.array(words[at + 1 : at + 4], float)
            stack.append(stack[-1] @ local)
        elif word == "CHANNELS":
            names = words[at + 2 : at + 2 + int(words[at + 1])]
            values, used = data[:, used : used + len(names)], used + len(names)
            if len(names) == 6:
                local[:, :3, 3] = values[:, :3]
            order = "".join(name[0] for name in names[-3:])
            local[:, :3, :3] = Rotation.from_euler(order, values[:, -3:], True).as_matrix()
            stack[-1] = stack[-2] @ local
            joints.append(stack[-1][:, :3, 3])
        elif word == "}":
            stack.pop()
    return np.stack(joints, 1)


def plain_amc(skeleton, motion):
    """Each bone's end in metres, by name."""
    bones = {}
    for block in skeleton.split(":bonedata")[1].split(":hierarchy")[0].split("begin")[1:]:
        fields = {words[0]: words[1:] for words in map(str.split, block.splitlines()) if words}
        bones[fields["name"][0]] = fields
    values = {}
    for name, *numbers in filter(None, map(str.split, motion.splitlines())):
        if name == "root" or name in bones:
            values.setdefault(name, []).append(list(map(float, numbers)))
    root = np.array(values["root"])
    ends, turns = {"root": root[:, :3]}, {"root": Rotation.from_euler("xyz", root[:, 3:], True)}
    for parent, *children in filter(None, map(str.split, skeleton.split("begin")[-1].splitlines())):
        for name in children:
            bone, turns[name] = bones[name], turns[parent]
            if "dof" in bone:
                *angles, order = (word.lower() for word in bone["axis"])
                angles = [float(angles["xyz".index(axis)]) for axis in order]
                axes = Rotation.from_euler(order, angles, True)
                own = Rotation.from_euler("".join(d[1] for d in bone["dof"]), values[name], True)
                turns[name] = turns[parent] * axes * own * axes.inv()
            along = float(bone["length"][0]) * np.array(bone["direction"], float)
            ends[name] = ends[parent] + turns[name].apply(along)
    return {name: end * 0.0254 / 0.45 for name, end in ends.items()}
