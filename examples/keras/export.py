"""Teaches a small Keras network the sine, and writes libsine.a and sine.h."""

import hlolift
import keras
import numpy as np


def main() -> None:
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(16, "tanh"), keras.layers.Dense(1)])
    angles = np.linspace(-3, 3, 256, dtype=np.float32)[:, None]
    model.compile(keras.optimizers.Adam(0.02), "mse")
    model.fit(angles, np.sin(angles), epochs=60, verbose=0)
    hlolift.compile(model, angles[:1], name="sine").save("libsine.a", header="sine.h")
    print(f"Keras: {float(model(np.ones((1, 1)))[0, 0]):.5f}")


if __name__ == "__main__":
    main()
