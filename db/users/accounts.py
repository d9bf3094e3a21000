"""Accounts, passwords, logins and API tokens. A project without accounts treats the local user as its lead."""

import hashlib
import secrets
import time
import unicodedata
from dataclasses import dataclass, field
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import bindparam, delete, func, select
from sqlalchemy.orm import Session

from db.catalog.classes import normalize_name
from db.enums import Role
from db.tables import Account, Credential
from detector.data.errors import UserError

LOGIN_TTL_SECONDS = 14 * 86_400
MAX_NAME_LENGTH = 60
MIN_PASSWORD_LENGTH = 8
MAX_PASSWORD_LENGTH = 200
RESERVED_NAMES = ("local", "import", "simulated")  # author names of revisions that belong to no account

_hasher = PasswordHasher()


@dataclass(frozen=True)
class User:
    """The identity of an authenticated caller."""

    id: int
    name: str
    role: Role

    @property
    def is_lead(self) -> bool:
        return self.role == Role.LEAD


LOCAL_USER = User(0, "local", Role.LEAD)


@dataclass(frozen=True)
class AccountRecord:
    id: int
    name: str
    role: Role
    is_active: bool
    password_hash: str = field(repr=False)


@dataclass(frozen=True)
class Token:
    id: int
    name: str
    user_name: str


_USER_BY_CREDENTIAL_QUERY = (
    select(Account.id, Account.name, Account.role)
    .join(Credential)
    .where(Credential.digest == bindparam("digest"), Account.is_active)
    .where(Credential.expires.is_(None) | (Credential.expires > bindparam("now")))
)


def _to_record(row: Account) -> AccountRecord:
    return AccountRecord(row.id, row.name, Role(row.role), row.is_active, row.password_hash)


def _get_row(session: Session, account_id: int) -> Account:
    row = session.get(Account, account_id)
    if row is None:
        raise UserError(f"there is no user {account_id}")
    return row


def has_accounts(session: Session) -> bool:
    return session.scalar(select(Account.id).limit(1)) is not None


def list_accounts(session: Session) -> list[AccountRecord]:
    return [_to_record(row) for row in session.scalars(select(Account).order_by(Account.id))]


def find_account(session: Session, name: str) -> AccountRecord | None:
    """Return the account whose name equals `name` after normalisation, or None."""
    key = normalize_name(name)
    return next((account for account in list_accounts(session) if normalize_name(account.name) == key), None)


def get_account(session: Session, account_id: int) -> AccountRecord:
    return _to_record(_get_row(session, account_id))


def hash_password(password: str) -> str:
    """Return the Argon2 hash of `password`. Slow: call it outside a write transaction."""
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise UserError(f"a password must have {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters")
    return _hasher.hash(unicodedata.normalize("NFKC", password))


@cache
def _get_dummy_hash() -> str:
    return hash_password(secrets.token_hex())


def verify_password(account: AccountRecord | None, password: str) -> bool:
    """Return whether `account` is active and has `password`. It takes as long for None, so timing reveals no names."""
    password_hash = account.password_hash if account else _get_dummy_hash()
    try:
        _hasher.verify(password_hash, unicodedata.normalize("NFKC", password))
    except VerificationError:
        return False
    return account is not None and account.is_active


def create_account(session: Session, name: str, role: Role, password_hash: str) -> AccountRecord:
    name = unicodedata.normalize("NFC", " ".join(name.split()))
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise UserError(f"a user name must have 1 to {MAX_NAME_LENGTH} printable characters")
    if normalize_name(name) in RESERVED_NAMES or find_account(session, name):
        raise UserError(f"the name {name!r} is taken")
    row = Account(name=name, role=role, password_hash=password_hash)
    session.add(row)
    session.flush()
    _require_active_lead(session)
    return _to_record(row)


def update_account(
    session: Session, account_id: int, role: Role | None, is_active: bool | None, password_hash: str | None
) -> AccountRecord:
    """Set the values that are not None, and return the updated account.

    A new password ends the user's logins. Deactivation also revokes their API tokens.
    """
    row = _get_row(session, account_id)
    if role:
        row.role = role
    if password_hash:
        row.password_hash = password_hash
    if is_active is not None:
        row.is_active = is_active
    _require_active_lead(session)
    delete_credentials = delete(Credential).where(Credential.account_id == row.id)
    if not row.is_active:
        session.execute(delete_credentials)
    elif password_hash:
        session.execute(delete_credentials.where(Credential.name.is_(None)))
    return _to_record(row)


def _require_active_lead(session: Session) -> None:
    if not session.scalar(select(func.count()).where(Account.role == Role.LEAD, Account.is_active)):
        raise UserError("a project with accounts needs an active lead")


def _hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()  # random secrets need no slow hash


def issue_credential(session: Session, account_id: int, token_name: str | None = None) -> str:
    """Create a login, or with `token_name` an API token that does not expire, and return its secret."""
    session.execute(delete(Credential).where(Credential.expires < time.time()))
    secret = secrets.token_urlsafe(32)
    expires = None if token_name else time.time() + LOGIN_TTL_SECONDS
    session.add(Credential(account_id=account_id, digest=_hash_secret(secret), name=token_name, expires=expires))
    return secret


def authenticate(session: Session, secret: str) -> User | None:
    """Return the active user who has a valid login or API token with `secret`, or None."""
    parameters = {"digest": _hash_secret(secret), "now": time.time()}
    row = session.connection().execute(_USER_BY_CREDENTIAL_QUERY, parameters).first()
    return User(row.id, row.name, Role(row.role)) if row else None


def log_out(session: Session, secret: str) -> None:
    """End the login with `secret`. API tokens are not affected."""
    session.execute(delete(Credential).where(Credential.digest == _hash_secret(secret), Credential.name.is_(None)))


def list_tokens(session: Session) -> list[Token]:
    query = select(Credential.id, Credential.name, Account.name).join(Account).where(Credential.name.is_not(None))
    rows = session.execute(query.order_by(Credential.id))
    return [Token(token_id, token_name or "", user_name) for token_id, token_name, user_name in rows]


def revoke_token(session: Session, token_id: int) -> None:
    session.execute(delete(Credential).where(Credential.id == token_id, Credential.name.is_not(None)))
