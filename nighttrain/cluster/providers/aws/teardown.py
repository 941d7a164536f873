"""Ends a cluster by its tags. It needs neither the head, nor Ray, nor any file but the lease."""

import time

import tenacity

from nighttrain.cluster.lease import Lease
from nighttrain.cluster.providers.aws.ec2 import (
    Client,
    Instance,
    account_id,
    aws_errors,
    client,
    identity_of,
    instances,
)
from nighttrain.errors import InfrastructureError, InputError, NighttrainError

POLL_S = 2.0
SETTLE_S = 10.0
"""EC2 lists a new instance only after a while, so one empty listing proves nothing."""
DYING_HEAD_S = 90.0
"""How long a head that is shutting down is taken to be able to launch workers."""
DEADLINE_S = 180.0


def terminate_all(lease: Lease) -> None:
    left: list[str] = []
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(InfrastructureError),
        wait=tenacity.wait_fixed(POLL_S),
        stop=tenacity.stop_after_delay(DEADLINE_S),
        reraise=True,
    )
    try:
        retrying(_confirm_gone, client("ec2", lease.place["region"]), lease, left)
        _refuse_another_account(lease)
    except NighttrainError as error:
        raise InfrastructureError(f"{error} {_what_is_left(lease, left)}") from error


def _confirm_gone(ec2: Client, lease: Lease, left: list[str]) -> None:
    """Terminates whatever appears, and then raises. Keeps in `left` the instances that are not known to be ending."""
    started = quiet_since = time.monotonic()
    while True:
        found = instances(ec2, lease)
        billed = [instance for instance in found if instance.state != "shutting-down"]
        failures = _terminate(ec2, billed)
        left[:] = failures or [instance.id for instance in billed]
        if failures:  # what may pass is tried again, before what cannot pass ends the teardown
            errors = list(failures.values())
            raise next((error for error in errors if not isinstance(error, InputError)), errors[0])
        if billed:
            raise InfrastructureError(f"instances kept appearing for {DEADLINE_S:g} s.")
        if any(instance.is_head for instance in found) and time.monotonic() - started < DYING_HEAD_S:
            quiet_since = time.monotonic()
        elif time.monotonic() - quiet_since >= SETTLE_S:
            return
        time.sleep(POLL_S)


def _terminate(ec2: Client, billed: list[Instance]) -> dict[str, NighttrainError]:
    """The head goes first, or it would replace its workers. Returns why each instance that stays does."""
    failures: dict[str, NighttrainError] = {}
    for is_head in (True, False):
        batch = [instance.id for instance in billed if instance.is_head == is_head]
        if batch and (error := _request(ec2, batch)):
            # One protected instance fails a whole request, and must not save the others.
            one_by_one = isinstance(error, InputError) and len(batch) > 1
            errors = {one: _request(ec2, [one]) if one_by_one else error for one in batch}
            failures |= {one: error for one, error in errors.items() if error}
    return failures


def _request(ec2: Client, ids: list[str]) -> NighttrainError | None:
    try:
        # One that is not found is too new: the next round has it.
        with aws_errors("terminate instances", harmless=("InvalidInstanceID.NotFound",)):
            ec2.terminate_instances(InstanceIds=ids)
    except NighttrainError as error:
        return error
    return None


def _refuse_another_account(lease: Lease) -> None:
    """Seen from another account every cluster looks gone, and its lease would be dropped."""
    expected = lease.place.get("account")
    if expected and (actual := account_id(lease.place["region"])) != expected:
        raise InputError(f"it is in the AWS account {expected}, but these credentials are for {actual}.")


def _what_is_left(lease: Lease, left: list[str]) -> str:
    region = f"--region {lease.place['region']}"
    if left:
        ids = " ".join(left)
        what = f"These instances are left: {ids}."
    else:
        filters = " ".join(f"Name=tag:{key},Values={value}" for key, value in identity_of(lease).items())
        query = "--query 'Reservations[].Instances[].InstanceId' --output text"
        ids = f"$(aws ec2 describe-instances {region} --filters {filters} {query})"
        what = "Any of its instances may be left."
    return (
        f"{what} They terminate themselves at {lease.expires_at:%Y-%m-%d %H:%M %Z}. To do it now, run "
        f"`aws ec2 terminate-instances {region} --instance-ids {ids}`"
    )
