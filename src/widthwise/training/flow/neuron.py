"""One neuron of finite weight e = width^(-1/2) that trains inside an infinitely wide network.

With h = phi(z) on the rows, r the training residual and int the integral over time, it adds

    e p h + e^2 (h dp + h^2 (q + dq) + eta^T[int h^2 r])

to the output, where training changes p and q by dp = xi[int h r] and dq = eta[int r]. It moves by

    dz/dt = ntk[phi'(z) (e p + e^2 (dp + 2 h (q + dq))).r]

M[v] is matrix times vector, and the dot sums over outputs. The Gaussian fields p and q are the
output's initial slope in h and in h^2. Whatever the neuron adds feeds back into r. Here all this is
expanded to e^4, so that `width` neurons give the ensemble's first order in 1/width.
"""

from typing import Any

from widthwise.training.flow.arrays import (
    Array,
    Fields,
    Layer,
    Links,
    Motion,
    Neurons,
    Outputs,
    TrainedNeurons,
    mix,
    times,
)


def screen(layer: Layer, n: Neurons, residual: Array, group: Array) -> tuple[Array, Array]:
    """By the last node: the first order of z's travel, and the modes of the output at e^2."""
    integral = layer.grid.gains[-1:, None, None] * residual
    u = times(integral, layer.vectors.T)[:, :, group]
    _, first, second = _first_order(layer, n, integral, u, group)
    return first.z[0, 0], times(second, layer.vectors)[0]


def train(
    layer: Layer, n: Neurons, twin_q: Array, residual: Array, group: Array, weights: Array
) -> TrainedNeurons:
    """Train the neurons, given the modes of each group's initial `residual`.

    q times q belongs to the mean kernels' shift. So z is driven by `twin_q`, which is correlated
    with the initial output as `n.q` is, but not with `n.q`.
    """
    links, gather, vectors, grid = layer
    s, s1, s2, s3, centred_square, p, q = n
    late = grid.feedback.shape[1]
    gains = grid.gains[:, None, None]

    def integral(rate: Array, nodes: int = len(gains)) -> Array:
        return mix(grid.integrate[-nodes:], rate)

    # Orders 0 and 1 of the residual r and its integral u, and the first order of the motion.
    modes0, own_modes = gains * residual, -times(p * s, vectors)
    u0, u1 = times(modes0, vectors.T)[:, :, group], times(gains * own_modes, vectors.T)
    r0, r1 = mix(grid.differentiate, u0), mix(grid.differentiate, u1)
    sums1, first, second_output = _first_order(layer, n, modes0, u0, group)
    second_modes, q_modes = times(second_output, vectors), -times(q * centred_square, vectors)
    modes2 = _response(grid.feedback, second_modes) + gains[-late:] * q_modes
    u2 = times(modes2, vectors.T)

    # Second order. z1 and d1 are the changes in z and h. `force` multiplies r in dz/dt at e^2.
    z1, d1 = first.z, s1 * first.z
    slope = first.dp + 2 * s * first.dq
    force, own_force = s2 * z1 * p + s1 * slope, 2 * s * s1 * twin_q
    sums2 = _gathered(gather, integral(_dot(force, r0)), integral(d1 * r0))
    own_sums2 = _gathered(gather, s1 * _dot(p, u1) + _dot(own_force, u0), s * u1, gains * own_modes)
    second, own_second = _spread(links, sums2), _spread(links, own_sums2)

    # Third order, integrated up to the late nodes only. `force3` multiplies r in dz/dt at e^3.
    d2, own_d2 = s1 * second.z + s2 / 2 * z1**2, s1 * own_second.z
    force3 = (s2 * second.z + s3 / 2 * z1**2) * p + s2 * z1 * slope
    force3 += s1 * (second.dp + 2 * d1 * first.dq)
    own_force3 = s2 * own_second.z * p + 2 * (s * s2 + s1**2) * twin_q * z1
    own_force3 += s1 * (own_second.dp + 2 * s * own_second.dq)
    own_rate = own_d2 * r0 + d1 * r1
    sums = Motion(
        sums1,
        sums2,
        own_sums2,
        _gathered(gather, integral(_dot(force3, r0), late), integral(d2 * r0, late)),
        _gathered(
            gather,
            integral(_dot(own_force3, r0) + _dot(force + own_force, r1), late),
            integral(own_rate, late),
        ),
        _gathered(gather, s1 * _dot(p, u2), s * u2, None if links.eta_t is None else modes2),
    )
    squares: tuple[Array, Array, Array] = (None, None, [None] * 3)
    if links.eta_t is not None:
        ddntk = integral((d1**2 + 2 * s * d2) * r0, late)
        quartic = (s**2 * u2, 2 * s * integral(own_rate, late), ddntk)
        cubic = 2 * s * integral(d1 * r0, late) + s**2 * u1[-late:]
        squares = (s**2 * u0[-late:], cubic, [weights @ square for square in quartic])

    fields = [_last(known, late) for known in (first, second, own_second)]
    motion = Motion(*fields, *(_spread(links, each) for each in sums[3:]))
    third, fourth, _ = _higher_orders(links, n, motion, squares, own_sums2.dq[-late:], weights)

    def respond(output: Array) -> Array:
        return _response(grid.read_feedback, times(output, vectors))

    def read(array: Array) -> Array:
        return None if array is None else mix(grid.read[:, -len(array) :], array)

    read_gains = grid.read_gains[:, None, None]
    sums = Motion(*(Fields(*map(read, each)) for each in sums))
    return TrainedNeurons(
        sums._replace(
            first=sums.first._replace(dq=read_gains * residual),
            own_second=sums.own_second._replace(dq=read_gains * own_modes),
        ),
        (read(squares[0]), read(squares[1]), [*map(read, squares[2])]),
        (
            _response(grid.read_feedback, second_modes),
            read_gains * q_modes,
            respond(third),
            [*map(respond, fourth)],
        ),
        group,
        weights,
    )


def outputs(links: Links, ntk: Array, n: Neurons, record: TrainedNeurons) -> Outputs:
    """What recorded neurons do to other rows. `ntk` is the output's, from the modes to those."""
    sums, squares, feedback, group, weights = record
    motion = Motion(_spread(links, sums.first, group), *(_spread(links, s) for s in sums[1:]))
    second = _second_order(links, n, motion.first, squares[0], sums.first.dq, group)
    third, fourth, q_slope = _higher_orders(links, n, motion, squares, sums.own_second.dq, weights)
    return Outputs(
        n.p * n.s + times(sums.own_second.dq, ntk),
        second + times(feedback[0], ntk),
        n.q * n.centred_square + times(feedback[1], ntk),
        third + times(feedback[2], ntk),
        [part + times(modes, ntk) for part, modes in zip(fourth, feedback[3], strict=True)],
        weights @ q_slope,
    )


def _first_order(
    layer: Layer, n: Neurons, modes: Array, u: Array, group: Array
) -> tuple[Fields, Fields, Array]:
    """The sums and fields that the residual's integral drives, and the late output at e^2."""
    sums = _gathered(layer.gather, n.s1 * _dot(n.p, u), n.s * u, modes)
    first = _spread(layer.links, sums, group)
    late = layer.grid.feedback.shape[1]
    square = None if layer.links.eta_t is None else n.s**2 * u[-late:]
    output = _second_order(layer.links, n, _last(first, late), square, modes[-late:], group)
    return sums, first, output


def _second_order(
    links: Links, n: Neurons, first: Fields, square: Array, modes: Array, group: Array
) -> Array:
    """The neuron's NTK, less its mean, on the residual's integral."""
    return _linear(n, first) + times(square, links.eta_t) - times(modes, links.mean)[:, :, group]


def _higher_orders(
    links: Links, n: Neurons, motion: Motion, squares: Any, own_modes: Array, weights: Array
) -> tuple[Array, list[Array], Array]:
    """The output at e^3, its three parts at e^4, and their slope in q; all before feedback."""
    s, s1, s2, s3, _, p, q = n
    first, second, own_second, third, own_third, jitter = motion
    z1, d1 = first.z, s1 * first.z
    d2, own_d2 = s1 * second.z + s2 / 2 * z1**2, s1 * own_second.z
    slope = first.dp + 2 * s * first.dq
    cubic = p * d2 + d1 * (slope + 2 * s * q) + s * second.dp + _linear(n, own_second)
    cubic += times(squares[1], links.eta_t) - times(own_modes, links.mean)

    q_slope = d1**2 + 2 * s * (d2 + own_d2)
    dntk = _linear(n, own_third) + p * (s2 * z1 * own_second.z) + own_d2 * slope + q * q_slope
    dntk += d1 * (own_second.dp + 2 * s * own_second.dq)
    ddntk = _linear(n, third) + p * (z1 * (s2 * second.z + s3 / 6 * z1**2)) + d2 * slope
    ddntk += d1 * (second.dp + d1 * first.dq)
    parts = zip((_linear(n, jitter), dntk, ddntk), squares[2], strict=True)
    return cubic, [weights @ part + times(square, links.eta_t) for part, square in parts], q_slope


def _linear(n: Neurons, fields: Fields) -> Array:
    """The part of the output that is linear in the fields."""
    return n.p * (n.s1 * fields.z) + n.s * (fields.dp + n.s * fields.dq)


def _gathered(gather: Fields, z: Array, dp: Array, dq: Array = None) -> Fields:
    z, dp = (
        array if factor is None else times(array, factor)
        for array, factor in zip((z, dp), gather, strict=False)
    )
    return Fields(z, dp, dq)


def _spread(links: Links, sums: Fields, group: Array = None) -> Fields:
    fields = Fields(*map(times, sums, links.spread))
    if group is None or links.spread.dq is None:
        return fields
    return fields._replace(dq=fields.dq[:, :, group])


def _last(fields: Fields, nodes: int) -> Fields:
    return Fields(*(field if isinstance(field, float) else field[-nodes:] for field in fields))


def _response(feedback: Array, modes: Array) -> Array:
    return sum(feedback[:, node, None, None] * modes[node] for node in range(len(modes)))


def _dot(a: Array, b: Array) -> Array:
    product = a * b
    return product if product.shape[-3] == 1 else product.sum(axis=-3, keepdims=True)
