"""Ends a cluster by its tags. It needs neither the head, nor Ray, nor any file but the lease."""

import time

from nighttrain.cluster.aws.ec2 import Client, Instance, account_id, asking, client, identity_of, instances
from nighttrain.cluster.lease import Lease
from nighttrain.errors import InfrastructureError, InputError, NighttrainError

POLL_S = 2.0
SETTLE_S = 10.0
"""EC2 lists a new instance only after a while, so one empty listing proves nothing."""
DYING_HEAD_S = 90.0
"""How long a head that is shutting down is taken to be able to launch workers."""
DEADLINE_S = 240.0


def terminate_all(lease: Lease) -> None:
    left: list[Instance] | None = None
    try:
        ec2, started = client("ec2", lease.place["region"]), time.monotonic()
        quiet_since = started
        while True:
            try:
                found = instances(ec2, lease)
                left = [instance for instance in found if instance.state != "shutting-down"]  # the rest cost nothing
                _terminate(ec2, left)
                is_head_dying = any(one.is_head for one in found) and time.monotonic() - started < DYING_HEAD_S
                if left or is_head_dying:
                    quiet_since = time.monotonic()
                elif time.monotonic() - quiet_since >= SETTLE_S:
                    break
                trouble = InfrastructureError(f"instances kept appearing for {DEADLINE_S:g} s.")
            except InfrastructureError as error:
                trouble, quiet_since = error, time.monotonic()
            if quiet_since - started > DEADLINE_S:
                raise trouble
            time.sleep(POLL_S)
        _refuse_another_account(lease)
    except NighttrainError as error:
        raise InfrastructureError(f"{error} {_what_is_left(lease, left)}") from error


def _terminate(ec2: Client, left: list[Instance]) -> None:
    """The head goes first, or it would replace its workers. Removes from `left` what goes while something else stays."""
    failures: dict[Instance, NighttrainError] = {}
    for batch in ([one for one in left if one.is_head], [one for one in left if not one.is_head]):
        # One protected instance fails a whole request, and must not save the others.
        if batch and (error := _request(ec2, batch)):
            one_by_one = isinstance(error, InputError) and len(batch) > 1
            errors = {one: _request(ec2, [one]) if one_by_one else error for one in batch}
            failures |= {one: error for one, error in errors.items() if error}
    if failures:
        left[:] = failures
        # What may pass is tried again, before what cannot pass ends the teardown.
        raise min(failures.values(), key=lambda error: isinstance(error, InputError))


def _request(ec2: Client, batch: list[Instance]) -> NighttrainError | None:
    try:
        with asking("terminate instances", harmless=("InvalidInstanceID.NotFound",)):  # too new: the next round has it
            ec2.terminate_instances(InstanceIds=[instance.id for instance in batch])
    except NighttrainError as error:
        return error
    return None


def _refuse_another_account(lease: Lease) -> None:
    """Seen from another account every cluster looks gone, and its lease would be dropped."""
    expected = lease.place.get("account")
    if expected and (actual := account_id(lease.place["region"])) != expected:
        raise InputError(f"it is in the AWS account {expected}, and these credentials are for {actual}.")


def _what_is_left(lease: Lease, left: list[Instance] | None) -> str:
    region = f"--region {lease.place['region']}"
    if left:
        ids = " ".join(instance.id for instance in left)
        what = f"Left: {ids}."
    else:
        filters = " ".join(f"Name=tag:{key},Values={value}" for key, value in identity_of(lease).items())
        query = "--query 'Reservations[].Instances[].InstanceId' --output text"
        ids = f"$(aws ec2 describe-instances {region} --filters {filters} {query})"
        what = "Any of its instances may be left."
    return (
        f"{what} They end themselves at {lease.expires_at:%Y-%m-%d %H:%M %Z}; to end them now: "
        f"`aws ec2 terminate-instances {region} --instance-ids {ids}`"
    )
