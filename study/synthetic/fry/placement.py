"""Random poses for the fish in a rig: in clusters, along the walls, and uniformly distributed."""

import math

import numpy as np
from numpy.random import Generator

from study.synthetic.fry.rigs import Rig
from study.synthetic.fry.sprites import FishSprite, compute_spine, render_textures

CANDIDATES_PER_FISH = 12  # a constant, so that the time is linear in the number of fish
# The cost of a candidate pose is 1 per spine point on another fish, plus these penalties.
HEAD_OVERLAP_COST = 2
OUTSIDE_WATER_COST = 5  # per spine point
ACCEPTABLE_COST = 2


def place_fish(rng: Generator, rig: Rig, fish_count: int, body_length: float) -> list[FishSprite]:
    """Return exactly `fish_count` sprites with a median length of `body_length` pixels.

    Each sprite's pivot is inside the image. Sprites may cross, but poses that overlap little and
    stay in the water are preferred.
    """
    textures = render_textures(rng, body_length)
    poses = _sample_poses(rng, rig, fish_count * CANDIDATES_PER_FISH, body_length)
    log_length_std = rng.uniform(0.1, 0.22)
    mean_motion_blur = 0.025 if rig.flow_heading is None else rng.uniform(0.03, 0.09)
    cell_size = max(body_length / 5, 1)
    occupied_cells: set[tuple[int, int]] = set()
    sprites = []
    for candidate_poses in poses.reshape(fish_count, CANDIDATES_PER_FISH, 3):
        length = body_length * math.exp(log_length_std * min(max(rng.normal(), -2), 2))
        bend_angle = min(max(rng.laplace(0, 0.38), -2.2), 2.2)
        best_cost = math.inf
        for x, y, heading in candidate_poses.tolist():
            points = compute_spine(x, y, heading, bend_angle, length).tolist()
            snout_x, snout_y = points[0]
            points.append([(x + snout_x) / 2, (y + snout_y) / 2])  # the head's centre
            cells = [(int(point[0] // cell_size), int(point[1] // cell_size)) for point in points]
            cost = sum(cell in occupied_cells for cell in cells)
            if cells[-1] in occupied_cells:
                cost += HEAD_OVERLAP_COST
            cost += OUTSIDE_WATER_COST * sum(_is_outside_water(rig, *point) for point in points)
            if cost < best_cost:
                best_cost = cost
                best_pose = (x, y, heading)
                best_cells = cells
            if cost <= ACCEPTABLE_COST:
                break
        occupied_cells.update(best_cells)
        texture = textures[rng.integers(len(textures))]
        motion_blur = min(rng.exponential(mean_motion_blur), 0.3)
        tail_phase = rng.uniform(0, 2 * np.pi)
        sprites.append(FishSprite(texture, length, *best_pose, bend_angle, tail_phase, motion_blur))
    return sprites


def _sample_poses(rng: Generator, rig: Rig, pose_count: int, body_length: float) -> np.ndarray:
    """Return (`pose_count`, 3) rows of x and y in pixels, and the heading in radians.

    Positions come from a mixture of a uniform density, a band along the walls, and clusters. Each
    component has a direction, stored as a complex number, and the mean direction sets the heading.
    """
    stride = max(min(rig.wall_distance.shape) // 96, 1)
    wall_distance = rig.wall_distance[::stride, ::stride]
    rows, columns = np.nonzero(wall_distance >= min(0.15 * body_length, wall_distance.max() / 2))
    grid_points = np.column_stack([columns, rows]) * float(stride)
    point_count = len(grid_points)
    wall_density = np.exp(-wall_distance[rows, columns] / (0.5 * body_length)) + 1e-9
    wall_density /= wall_density.sum()

    slope_y, slope_x = (slope[rows, columns] / stride for slope in np.gradient(wall_distance))
    wall_tangents = (slope_x + 1j * slope_y) * rng.choice((1j, -1j))
    density = rng.uniform(0.3, 1) / point_count + rng.uniform(0.2, 1.4) * wall_density
    directions = wall_tangents * wall_density * rng.uniform(0.3, 1)
    for _ in range(rng.integers(1, 5)):
        centre = grid_points[
            rng.choice(point_count, p=wall_density if rng.random() < 0.6 else None)
        ]
        cluster_radius = body_length * rng.uniform(0.7, 2.5)
        cluster_density = np.exp(-(((grid_points - centre) / cluster_radius) ** 2).sum(1))
        cluster_density *= rng.uniform(0.15, 0.7) / cluster_density.sum()
        density += cluster_density
        directions += cluster_density * np.exp(2j * np.pi * rng.random())
    if rig.flow_heading is None:
        directions = 2.2 * directions / density
    else:
        directions = np.full(point_count, 2.5 * np.exp(1j * rig.flow_heading))

    indices = rng.choice(point_count, pose_count, p=density / density.sum())
    direction_noise = rng.normal(size=pose_count) + 1j * rng.normal(size=pose_count)
    positions = grid_points[indices] + rng.uniform(0, stride, (pose_count, 2))
    positions = np.minimum(positions, np.array(rig.wall_distance.shape[::-1]) - 0.5)
    return np.column_stack([positions, np.angle(directions[indices] + direction_noise)])


def _is_outside_water(rig: Rig, x: float, y: float) -> bool:
    height, width = rig.wall_distance.shape
    row = min(max(int(y), 0), height - 1)
    column = min(max(int(x), 0), width - 1)
    return rig.wall_distance.item(row, column) < 0
