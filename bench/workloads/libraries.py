"""Robotics and science through real libraries, beside the specialists that one would otherwise use.

Run with `bench/run libraries`.
"""

import ctypes
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

os.environ.setdefault("EQX_ON_ERROR", "nan")  # Or Equinox's checks become calls back into Python.

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from . import Workload, normal

_normal = partial(normal, dtype=np.float64)


def _gcc(source, *language):
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/peer.so"
        flags = ["-O3", "-march=native", "-fno-math-errno", "-shared", "-fPIC"]
        subprocess.run(["gcc", *flags, *language, "-", "-o", library, "-lm", "-lstdc++"], input=source, text=True, check=True)
        return ctypes.CDLL(library)


def _c_peer(source, shape, *inputs, language=("-xc",)):
    """A peer that calls `void f(double *result, inputs...)`."""

    def make(_):
        function, result = _gcc(source, *language).f, np.empty(shape)
        arguments = [a.ctypes.data_as(ctypes.c_void_p) for a in (result, *inputs)]
        return lambda: (function(*arguments), result)[1]

    return make


# MuJoCo


def _humanoid(x64):
    """MJX's own humanoid after 0.1 s on its feet: MuJoCo's model, a state (qpos, qvel, warm start), and MJX's step."""
    import mujoco
    from mujoco import mjx

    jax.config.update("jax_enable_x64", x64)
    model = mujoco.MjModel.from_xml_path(str(Path(mjx.__file__).parent / "test_data/humanoid/humanoid.xml"))
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 20)
    device_model, blank = mjx.put_model(model), mjx.make_data(model)

    def step(state, ctrl):
        qpos, qvel, warm = jnp.split(state, [model.nq, model.nq + model.nv])
        after = mjx.step(device_model, blank.replace(qpos=qpos, qvel=qvel, qacc_warmstart=warm, ctrl=ctrl))
        return jnp.concatenate([after.qpos, after.qvel, after.qacc_warmstart])

    return model, np.concatenate([data.qpos, data.qvel, data.qacc_warmstart]), step


def _mj_step(model, states, ctrls):
    import mujoco

    spec = mujoco.mjtState.mjSTATE_QPOS | mujoco.mjtState.mjSTATE_QVEL | mujoco.mjtState.mjSTATE_WARMSTART
    data, after = mujoco.MjData(model), np.empty(states.shape)
    rows = list(zip(states.astype(np.float64), ctrls, after))

    def call():
        for state, ctrl, result in rows:
            mujoco.mj_setState(model, data, state, spec)
            data.ctrl = ctrl
            mujoco.mj_step(model, data)
            mujoco.mj_getState(model, data, result, spec)
        return after.astype(states.dtype)

    return lambda _: call


def mjx_humanoid_step() -> Workload:
    model, state, step = _humanoid(x64=True)
    ctrl = _normal(model.nu, scale=0.1)
    peers = {"mujoco": _mj_step(model, state[None], ctrl[None])}
    return Workload(lambda _, *xs: step(*xs), (state, ctrl), tolerance=1e-7, x64=True, peers=peers)


def mjx_humanoid_batch() -> Workload:
    model, state, step = _humanoid(x64=False)
    states, ctrls = np.tile(state.astype(np.float32), (64, 1)), normal(64, model.nu, scale=0.1)
    peers = {"mujoco": _mj_step(model, states, ctrls)}
    return Workload(lambda _, *xs: jax.vmap(step)(*xs), (states, ctrls), tolerance=1e-3, peers=peers)


def mjx_humanoid_jacobian() -> Workload:
    """The next position and velocity by the present ones and the controls, in forward mode."""
    model, state, step = _humanoid(x64=True)
    n = model.nq + model.nv

    def jacobian(_, state, ctrl):
        return jax.jacfwd(lambda z: step(jnp.append(z[:n], state[n:]), z[n:])[:n])(jnp.append(state[:n], ctrl))

    return Workload(jacobian, (state, _normal(model.nu, scale=0.1)), tolerance=1e-7, x64=True)


# Diffrax and Optimistix


def _hires(y, k, stack):
    """The HIRES problem of plant physiology: eight stiff equations."""
    flux = k * y[5] * y[7]
    rates = [-1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007, 1.71 * y[0] - 8.75 * y[1]]
    rates += [-10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4], 8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3]]
    rates += [-1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6], 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6] - flux]
    return stack([*rates, flux - 1.81 * y[6], 1.81 * y[6] - flux])


def _kvaerno5(field, start, argument, end, tolerance):
    import diffrax

    controller = diffrax.PIDController(rtol=tolerance, atol=tolerance / 100)
    term = diffrax.ODETerm(field)
    solution = diffrax.diffeqsolve(term, diffrax.Kvaerno5(), 0.0, end, 1e-3, start, argument, stepsize_controller=controller)
    return solution.ys[0]


def diffrax_stiff_hires() -> Workload:
    start, end = np.array([1, 0, 0, 0, 0, 0, 0, 0.0057]), 321.8122

    def cvodes(_):
        import casadi

        y = casadi.SX.sym("y", 8)
        problem = {"x": y, "ode": _hires(y, 280.0, casadi.vcat)}
        solve = casadi.integrator("solve", "cvodes", problem, 0, end, {"reltol": 1e-8, "abstol": 1e-10})
        return lambda: solve(x0=start)["xf"].full()

    def solve(_, start, k):
        return _kvaerno5(lambda _, y, k: _hires(y, k, jnp.stack), start, k, end, 1e-8)

    return Workload(solve, (start, np.float64(280)), tolerance=1e-4, x64=True, peers={"cvodes": cvodes})


def diffrax_stiff_brusselator() -> Workload:
    """64 equations, so that the Newton steps' LU is the runtime's and not unrolled."""

    def field(_, y, alpha):
        u, v = y
        padded = jnp.concatenate([edge := jnp.array([[1.0], [3.0]]), y, edge], axis=1)
        return jnp.stack([1 + u * u * v - 4 * u, 3 * u - u * u * v]) + alpha * 33**2 * jnp.diff(padded, 2)

    start = np.stack([1 + np.sin(2 * np.pi * np.arange(1, 33) / 33), np.full(32, 3.0)])
    return Workload(lambda _, y, a: _kvaerno5(field, y, a, 10.0, 1e-6), (start, np.float64(0.02)), tolerance=1e-5, x64=True)


def repeated_lu_solve() -> Workload:
    """What those Newton steps do: 100 solves with one factorisation, beside SciPy's LAPACK."""
    from scipy.linalg import lapack

    matrix, start = np.linalg.qr(_normal(64, 64))[0], _normal(64)

    def solves(_, matrix, b):
        factors = jax.scipy.linalg.lu_factor(matrix)
        return lax.fori_loop(0, 100, lambda _, b: jax.scipy.linalg.lu_solve(factors, b), b)

    def with_lapack():
        (lu, pivots, _), b = lapack.dgetrf(matrix), start
        for _ in range(100):
            b = lapack.dgetrs(lu, pivots, b)[0]
        return b

    return Workload(solves, (matrix, start), tolerance=1e-10, x64=True, peers={"lapack": lambda _: with_lapack})


def diffrax_neural_ode_gradient() -> Workload:
    """The loss and gradient of an Equinox MLP through adaptive Tsit5, with the default checkpointed adjoint."""
    import diffrax
    import equinox as eqx

    jax.config.update("jax_enable_x64", True)
    parameters, static = eqx.partition(eqx.nn.MLP(4, 4, 64, 2, jnp.tanh, key=jax.random.key(0)), eqx.is_array)

    def loss(parameters, start, observed):
        term = diffrax.ODETerm(lambda _, y, p: 5 * eqx.combine(p, static)(y))
        options = {"saveat": diffrax.SaveAt(ts=jnp.linspace(0, 10, 50)), "stepsize_controller": diffrax.PIDController(1e-6, 1e-8)}
        return jnp.mean((diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 10, 0.1, start, parameters, **options).ys - observed) ** 2)

    inputs = (parameters, _normal(4), _normal(50, 4))
    return Workload(lambda _, *xs: jax.value_and_grad(loss)(*xs), inputs, tolerance=1e-6, x64=True)


# Model-predictive control. The dynamics are written once, for JAX and for CasADi.


class _Jax:
    sin, cos, cross, join, solve = jnp.sin, jnp.cos, jnp.cross, jnp.hstack, jnp.linalg.solve
    vector = matrix = jnp.array
    columns = partial(jnp.stack, axis=1)


def _casadi_operations():
    import casadi

    class Operations:
        sin, cos, cross, solve = casadi.sin, casadi.cos, casadi.cross, casadi.solve
        vector = join = casadi.vcat
        matrix, columns = casadi.blockcat, casadi.hcat

    return Operations


def _rk4(field, x, u, dt):
    k1 = field(x, u)
    k2 = field(x + dt / 2 * k1, u)
    k3 = field(x + dt / 2 * k2, u)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + field(x + dt * k3, u))


def _quadrotor_step(o, x, u):
    """Position, quaternion, velocity and body rates, under four thrusts."""
    inertia = o.vector([2.5e-3, 2.1e-3, 4.3e-3])

    def field(x, u):
        w, axis, rates = x[3], x[4:7], x[10:13]
        thrust = o.vector([0.0, 0.0, (u[0] + u[1] + u[2] + u[3]) / 0.75])
        acceleration = thrust + 2 * o.cross(axis, o.cross(axis, thrust) + w * thrust) - o.vector([0.0, 0.0, 9.81]) - 0.1 * x[7:10]
        torque = o.vector([0.15 * (u[1] - u[3]), 0.15 * (u[2] - u[0]), 0.02 * (u[0] - u[1] + u[2] - u[3])])
        turning = [-0.5 * (axis.T @ rates), 0.5 * (w * rates + o.cross(axis, rates))]
        return o.join([x[7:10], *turning, acceleration, (torque - o.cross(rates, inertia * rates)) / inertia])

    return _rk4(field, x, u, 0.02)


def _arm_torques(o, x, acceleration):
    """Recursive Newton-Euler on seven joints with a Franka Panda's geometry."""
    a, d = [0, 0, 0, 0.0825, -0.0825, 0, 0.088], [0.333, 0, 0.316, 0, 0.384, 0, 0.107]
    twists, masses = [(1, 0), (0, -1), (0, 1), (0, 1), (0, -1), (0, 1), (0, 1)], [4.97, 0.65, 3.23, 3.59, 1.23, 1.67, 0.74]
    centres, inertias = _normal(7, 3, scale=0.05).tolist(), (0.02 + np.abs(_normal(7, 3, scale=0.01, seed=1))).tolist()
    z, links = o.vector([0.0, 0.0, 1.0]), []
    w, dw, dv = 0 * z, 0 * z, 9.81 * z
    for i, (ct, st) in enumerate(twists):
        c, s, centre, inertia = o.cos(x[i]), o.sin(x[i]), o.vector(centres[i]), o.vector(inertias[i])
        turn = o.matrix([[c, -s, 0.0], [s * ct, c * ct, -st], [s * st, c * st, ct]])
        offset = o.vector([a[i], -st * d[i], ct * d[i]])
        dv = turn.T @ (dv + o.cross(dw, offset) + o.cross(w, o.cross(w, offset)))
        dw = turn.T @ dw + o.cross(turn.T @ w, x[7 + i] * z) + acceleration[i] * z
        w = turn.T @ w + x[7 + i] * z
        force = masses[i] * (dv + o.cross(dw, centre) + o.cross(w, o.cross(w, centre)))
        links.append((turn, offset, force, inertia * dw + o.cross(w, inertia * w) + o.cross(centre, force)))
    f, n, torques = 0 * z, 0 * z, []
    for turn, offset, force, moment in reversed(links):
        f, n = f + force, n + moment
        torques.insert(0, n[2])
        f = turn @ f
        n = turn @ n + o.cross(offset, f)
    return o.vector(torques)


def _linearisation(function, xs, us):
    """The value and both Jacobians at each knot, beside CasADi's generated C."""
    n, zs = xs.shape[1], np.hstack([xs, us])

    def linearise(z):
        jacobian, value = jax.jacfwd(lambda z: (function(_Jax, z[:n], z[n:]),) * 2, has_aux=True)(z)
        return jnp.column_stack([value, jacobian])

    def generated(threads):
        import casadi

        z = casadi.SX.sym("z", zs.shape[1])
        value = function(_casadi_operations(), z[:n], z[n:])
        both = casadi.densify(casadi.horzcat(value, casadi.jacobian(value, z)).T)
        generator = casadi.CodeGenerator("peer")
        generator.add(casadi.Function("knot", [z], [both], {"cse": True}))
        loop = f"""void f(double *y, const double *z) {{
            for (int i = 0; i < {len(zs)}; i++, y += {both.numel()}, z += {z.numel()}) knot(&z, &y, 0, 0, 0); }}"""
        return _c_peer(generator.dump() + loop, len(zs) * both.numel(), zs)(threads)

    batched = jax.vmap(linearise) if len(zs) > 1 else lambda zs: linearise(zs[0])
    return Workload(lambda _, zs: batched(zs), (zs,), tolerance=1e-10, x64=True, peers={"casadi": generated})


def quadrotor_jacobian() -> Workload:
    return _linearisation(_quadrotor_step, _normal(1, 13), _normal(1, 4))


def arm_jacobians_50() -> Workload:
    return _linearisation(_arm_torques, _normal(50, 14), _normal(50, 7))


def quadrotor_ilqr() -> Workload:
    """Five iterations over 50 knots, each with a line search of four steps."""
    step, hover, goal = partial(_quadrotor_step, _Jax), 0.75 * 9.81 / 4, np.eye(13)[3]
    q, r = np.diag([10.0] * 3 + [1.0] * 10), 0.5 * np.eye(4)

    def backward(value, knot):
        (v, vv), (a, b, x, u) = value, knot
        qu, qux = r @ (u - hover) + b.T @ v, b.T @ vv @ a
        gains = -jax.scipy.linalg.solve(r + b.T @ vv @ b, jnp.column_stack([qu, qux]), assume_a="pos")
        return (q @ (x - goal) + a.T @ v + qux.T @ gains[:, 0], q + a.T @ vv @ a + qux.T @ gains[:, 1:]), gains

    def rollout(start, xs, us, gains, alpha):
        def advance(x, knot):
            u = knot[1] + knot[2] @ jnp.append(alpha, x - knot[0])
            return step(x, u), (x, u, (x - goal) @ q @ (x - goal) + (u - hover) @ r @ (u - hover))

        return lax.scan(advance, start, (xs, us, gains))[1]

    def solve(_, start, us):
        def improve(_, plan):
            a, b = jax.vmap(jax.jacfwd(step, (0, 1)))(*plan)
            gains = lax.scan(backward, (jnp.zeros(13), 10 * q), (a, b, *plan), reverse=True)[1]
            xs, us, costs = jax.vmap(partial(rollout, start, *plan, gains))(0.5 ** jnp.arange(4))
            best = jnp.argmin(costs.sum(1))
            return xs[best], us[best]

        return lax.fori_loop(0, 5, improve, rollout(start, jnp.zeros((50, 13)), us, jnp.zeros((50, 4, 14)), 0.0)[:2])[1]

    return Workload(solve, (goal + np.eye(13)[:3].sum(0), np.full((50, 4), hover)), tolerance=1e-8, x64=True)


# Filters


_MAHONY = """
#include <math.h>
void f(double *out, const double *imu) {
    double w = 1, x = 0, y = 0, z = 0, bx = 0, by = 0, bz = 0;
    for (int i = 0; i < 2000; i++, imu += 6, out += 4) {
        double n = sqrt(imu[3] * imu[3] + imu[4] * imu[4] + imu[5] * imu[5]);
        double ax = imu[3] / n, ay = imu[4] / n, az = imu[5] / n;
        double vx = 2 * (x * z - w * y), vy = 2 * (w * x + y * z), vz = w * w - x * x - y * y + z * z;
        double ex = ay * vz - az * vy, ey = az * vx - ax * vz, ez = ax * vy - ay * vx;
        bx += 1e-4 * ex, by += 1e-4 * ey, bz += 1e-4 * ez;
        double gx = 5e-4 * (imu[0] + 2 * ex + bx), gy = 5e-4 * (imu[1] + 2 * ey + by), gz = 5e-4 * (imu[2] + 2 * ez + bz);
        double a = w - x * gx - y * gy - z * gz, b = x + w * gx + y * gz - z * gy;
        double c = y + w * gy + z * gx - x * gz, d = z + w * gz + x * gy - y * gx;
        n = sqrt(a * a + b * b + c * c + d * d);
        out[0] = w = a / n, out[1] = x = b / n, out[2] = y = c / n, out[3] = z = d / n;
    }
}"""


def mahony_filter() -> Workload:
    """Attitude from 2,000 samples of a gyroscope and an accelerometer."""

    def update(state, sample):
        (w, x, y, z), bias = state
        up = jnp.array([2 * (x * z - w * y), 2 * (w * x + y * z), w * w - x * x - y * y + z * z])
        error = jnp.cross(sample[3:] / jnp.linalg.norm(sample[3:]), up)
        bias = bias + 1e-4 * error
        turn, axis = 5e-4 * (sample[:3] + 2 * error + bias), state[0][1:]
        q = state[0] + jnp.append(-axis @ turn, w * turn + jnp.cross(axis, turn))
        q = q / jnp.linalg.norm(q)
        return (q, bias), q

    imu = _normal(2000, 6) + 9.81 * np.eye(6)[5]
    track = lambda _, imu: lax.scan(update, (jnp.eye(4)[0], jnp.zeros(3)), imu)[1]
    return Workload(track, (imu,), tolerance=1e-10, x64=True, peers={"c": _c_peer(_MAHONY, (2000, 4), imu)})


_KALMAN = """
#include <Eigen/Dense>
template <int M, int N> using Matrix = Eigen::Matrix<double, M, N, N == 1 ? Eigen::ColMajor : Eigen::RowMajor>;
template <int M, int N> using In = Eigen::Map<const Matrix<M, N>>;
extern "C" void f(double *out, const double *fs, const double *hs, const double *zs) {
    Matrix<18, 1> x = Matrix<18, 1>::Zero();
    Matrix<18, 18> p = Matrix<18, 18>::Identity();
    for (int i = 0; i < 100; i++) {
        In<18, 18> f(fs + 324 * i);
        In<12, 18> h(hs + 216 * i);
        x = f * x, p = f * p * f.transpose() + 0.01 * Matrix<18, 18>::Identity();
        Matrix<12, 18> hp = h * p;
        Matrix<12, 18> kt = Matrix<12, 12>(hp * h.transpose() + Matrix<12, 12>::Identity()).llt().solve(hp);
        x += kt.transpose() * (In<12, 1>(zs + 12 * i) - h * x), p -= kt.transpose() * hp;
        p = (0.5 * (p + p.transpose())).eval();
        Eigen::Map<Matrix<18, 1>>(out + 18 * i) = x;
    }
}"""


def legged_kalman_filter() -> Workload:
    """100 updates of 18 states by 12 measurements, which is past the unrolled Cholesky, beside Eigen."""

    def update(state, sample):
        f, h, z = sample
        x, p = f @ state[0], f @ state[1] @ f.T + 0.01 * jnp.eye(18)
        hp = h @ p
        k = jax.scipy.linalg.solve(hp @ h.T + jnp.eye(12), hp, assume_a="pos").T
        x, p = x + k @ (z - h @ x), p - k @ hp
        return (x, 0.5 * (p + p.T)), x

    def eigen(threads):
        import casadi  # Its wheel carries Eigen's headers.

        language = ("-xc++", "-DNDEBUG", f"-I{Path(casadi.__file__).parent}/include/eigen3")
        return _c_peer(_KALMAN, (100, 18), *samples, language=language)(threads)

    samples = (np.eye(18) + _normal(100, 18, 18, scale=0.02), _normal(100, 12, 18), _normal(100, 12))
    track = lambda _, *samples: lax.scan(update, (jnp.zeros(18), jnp.eye(18)), samples)[1]
    return Workload(track, samples, tolerance=1e-9, x64=True, peers={"eigen": eigen})


# Inference and molecules


def _survey():
    groups, x = np.sort(np.random.default_rng(0).integers(0, 85, 919)), _normal(919)
    intercepts, slopes = 1 + _normal(85, scale=0.3), _normal(85, scale=0.2, seed=1) - 0.6
    return groups, x, intercepts[groups] + slopes[groups] * x + _normal(919, scale=0.7, seed=1)


_GROUPED = """
void f(double (*restrict out)[2], const double (*p)[2], const long *groups, const double *x, const double *y) {
    for (int g = 0; g < 85; g++) out[g][0] = out[g][1] = 0;
    for (int i = 0; i < 919; i++) {
        double residual = p[groups[i]][0] + p[groups[i]][1] * x[i] - y[i];
        out[groups[i]][0] += residual, out[groups[i]][1] += residual * x[i];
    }
}"""


def grouped_regression_gradient() -> Workload:
    """The gather and scatter at the heart of `numpyro_nuts`."""

    def loss(p, groups, x, y):
        a, b = p[groups].T
        return 0.5 * jnp.sum((a + b * x - y) ** 2)

    inputs = (_normal(85, 2), *_survey())
    peers = {"c": _c_peer(_GROUPED, (85, 2), *inputs)}
    return Workload(lambda _, *xs: jax.grad(loss)(*xs), inputs, tolerance=1e-10, x64=True, peers=peers)


def numpyro_nuts() -> Workload:
    """Twenty NUTS draws of a regression with varying intercepts and slopes: 85 groups, 919 rows, 175 parameters."""
    import numpyro
    from numpyro import distributions as dist

    jax.config.update("jax_enable_x64", True)
    groups, x, y = _survey()

    def model(groups, x, y):
        mean = numpyro.sample("mean", dist.Normal(0, 5).expand([2]))
        spread = numpyro.sample("spread", dist.HalfNormal(1).expand([3]))
        offsets = numpyro.sample("offsets", dist.Normal().expand([85, 2]))
        a, b = (mean + spread[:2] * offsets)[groups].T
        numpyro.sample("y", dist.Normal(a + b * x, spread[2]), obs=y)

    kernel = numpyro.infer.NUTS(model, step_size=0.02, adapt_step_size=False, adapt_mass_matrix=False, max_tree_depth=7)
    start = {"mean": np.array([1, -0.6]), "spread": np.log([0.3, 0.2, 0.7]), "offsets": np.zeros((85, 2))}
    state = kernel.init(jax.random.PRNGKey(0), 0, start, (groups, x, y), {})

    def draw(_, state, *data):
        return lax.scan(lambda s, _: (s := kernel.sample(s, data, {}), (s.z, s.num_steps)), state, length=20)[1]

    return Workload(draw, (jax.tree.map(np.asarray, state), groups, x, y), tolerance=1e-6, x64=True)


def gaussian_process_gradient() -> Workload:
    """The marginal likelihood of 300 points: a Cholesky factorisation and triangular solves of whole matrices."""

    def surprise(p, x, y):
        factor = jnp.linalg.cholesky(jnp.exp(p[0] - jnp.exp(p[1]) * (x[:, None] - x) ** 2) + jnp.exp(p[2]) * jnp.eye(300))
        white = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
        return white @ white / 2 + jnp.log(jnp.diag(factor)).sum()

    inputs = (_normal(3, scale=0.1), _normal(300), _normal(300, seed=1))
    return Workload(lambda _, *xs: jax.grad(surprise)(*xs), inputs, tolerance=1e-8, x64=True)


# After public reports of JAX being slow on CPUs


def scalar_search() -> Workload:
    """After jax#25190: a while loop that reads one element a trip, until its running maximum is the array's."""

    def search(_, xs):
        top = xs.max()
        return lax.while_loop(lambda s: s[0] < top, lambda s: (jnp.maximum(s[0], xs[s[1]]), s[1] + 1), (0, 0))[1]

    return Workload(search, (np.arange(1 << 20, dtype=np.int32),))


_QUASISEPARABLE = """
#include <math.h>
void f(double *out, const double *d, const double (*p)[3], const double (*q)[3], const double (*a)[3][3]) {
    double f[3][3] = {0};
    for (int k = 0; k < 2000; k++) {
        double t[3][3] = {0}, w[3], c = d[k];
        for (int i = 0; i < 3; i++) for (int j = 0; j < 3; j++) {
            c -= p[k][i] * f[i][j] * p[k][j];
            for (int l = 0; l < 3; l++) t[i][j] += f[i][l] * a[k][j][l];
        }
        out[k] = c = sqrt(c);
        for (int j = 0; j < 3; j++) w[j] = (q[k][j] - p[k][0] * t[0][j] - p[k][1] * t[1][j] - p[k][2] * t[2][j]) / c;
        for (int i = 0; i < 3; i++) for (int j = 0; j < 3; j++)
            f[i][j] = a[k][i][0] * t[0][j] + a[k][i][1] * t[1][j] + a[k][i][2] * t[2][j] + w[i] * w[j];
    }
}"""


def quasiseparable_cholesky() -> Workload:
    """After jax#36799: a Gaussian process's factorisation, as a scan that carries a 3 by 3 matrix."""

    def step(f, row):
        d, p, q, a = row
        c, t = jnp.sqrt(d - p @ f @ p), f @ a.T
        w = (q - p @ t) / c
        return a @ t + jnp.outer(w, w), c

    rows = (
        5 + np.abs(_normal(2000)),
        _normal(2000, 3, scale=0.3),
        _normal(2000, 3, scale=0.3, seed=1),
        _normal(2000, 3, 3, scale=0.2),
    )
    peers = {"c": _c_peer(_QUASISEPARABLE, 2000, *rows)}
    return Workload(lambda _, *rows: lax.scan(step, jnp.zeros((3, 3)), rows)[1], rows, tolerance=1e-10, x64=True, peers=peers)


def jaxley_neuron() -> Workload:
    """After jax#26145: 400 steps of a Hodgkin-Huxley cell of 15 branches and 60 compartments."""
    import jaxley
    from jaxley.channels import HH

    jax.config.update("jax_enable_x64", True)
    cell = jaxley.Cell(jaxley.Branch(jaxley.Compartment(), 4), parents=[-1, *(np.arange(14) // 2)])
    cell.insert(HH())
    soma = cell.branch(0).loc(0.0)
    soma.record(verbose=False)

    def simulate(_, current):
        return jaxley.integrate(cell, data_stimuli=soma.data_stimulate(current, None), delta_t=0.025)

    return Workload(simulate, (np.full(400, 0.3),), tolerance=1e-7, x64=True)
