"""Write the simulated files of the guides to lending, hiring, fraud and costs."""

import numpy as np
import pandas as pd

random = np.random.default_rng(0)


def loans(size=40_000):
    """Black applicants are approved less often, and women pay more for the same product."""
    shares = np.array([0.65, 0.2, 0.15])
    race = random.choice(3, size, p=shares)
    odds = shares * np.exp(2.5 * (random.normal(size=(size, 3)) + 2.5 * np.eye(3)[race]))
    chances = (odds / odds.sum(1, keepdims=True)).round(4)
    sex, card = random.choice(["female", "male"], size), random.random(size) < 0.5
    approved = random.random(size) < np.where(card, 0.5, 0.4) * np.where(race == 1, 0.7, 1)
    apr = np.where(card, 19, 7) + random.gamma(4, 0.75, size) + 0.7 * (sex == "female")
    columns = {"sex": sex, "product": np.where(card, "card", "auto"), "approved": approved}
    columns |= dict(zip(("p_white", "p_black", "p_hispanic"), chances.T, strict=True))
    return pd.DataFrame(columns | {"apr": np.where(approved, apr.round(2), np.nan)})


def screening(size=30_000):
    """Everyone who advanced is on file, and one in ten of the others."""
    sex, age = random.choice(["female", "male"], size), random.integers(20, 65, size)
    advanced = random.random(size) < np.where(age < 40, 0.3, 0.2)
    columns = {"sex": sex, "age": age, "advanced": advanced, "weight": np.where(advanced, 1, 10)}
    return pd.DataFrame(columns)[advanced | (random.random(size) < 0.1)]


def members(size=30_000):
    """At the same prediction, Black members turn out to cost half as much again."""
    race = random.choice(["white", "black", "asian"], size, p=[0.6, 0.25, 0.15])
    predicted = random.lognormal(8, 0.7, size)
    cost = predicted * random.lognormal(-0.5, 1, size) * np.where(race == "black", 1.5, 1)
    return pd.DataFrame({"race": race, "predicted_cost": predicted, "cost": cost}).round(2)


def applicants(size=8_000):
    """A screener scores Black applicants lower, and advances those who score 60 or more."""
    sex = random.choice(["female", "male"], size)
    race = random.choice(["white", "black", "hispanic", "asian"], size, p=[0.5, 0.2, 0.2, 0.1])
    fit = random.normal(55 - 6 * (race == "black"), 15).round()
    return pd.DataFrame({"sex": sex, "race": race, "fit": fit, "advanced": fit >= 60})


def payments(size=20_000):
    """Fraud is equally common everywhere, but honest payments from the east are held more often."""
    region, fraud = random.choice(["north", "south", "east"], size), random.random(size) < 0.02
    held = random.random(size) < np.where(fraud, 0.8, np.where(region == "east", 0.06, 0.015))
    columns = {"region": region, "action": np.where(held, "hold", "pay")}
    return pd.DataFrame(columns | {"fraud": np.where(fraud, "yes", "")})


for make in (loans, screening, members, applicants, payments):
    make().to_csv(f"{make.__name__}.csv", index=False)
