# The inputs and settings of the rules in localise.smk.


def bind_localisation(function):
    """Turn a function of a study's localisation plan and any other wildcards into one of these."""
    return bind_plan(lambda plan, *values: function(plan.fingerprints.localisation, *values))


def pack_localisation_settings(plan, **settings):
    jobs = plan.fingerprints.localisation.create_jobs(plan.context)
    return pack_settings(jobs=jobs, **settings)


def pack_searchlight_settings(plan, _):
    scoring = plan.fingerprints.localisation.get_scoring_settings("searchlight")
    return pack_localisation_settings(plan, scoring=scoring, radius=plan.study.searchlight.radius)


def pack_region_settings(plan):
    localisation = plan.fingerprints.localisation
    return pack_localisation_settings(
        plan,
        scoring=localisation.get_scoring_settings("regions"),
        regions=localisation.get_region_settings(plan.directory),
    )


def list_localisation_outputs(key, studies=STUDIES):
    return [f"results/{name}/{key}" for name in studies if getattr(STUDIES[name], key)]
