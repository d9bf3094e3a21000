// Builders for the API's records.

export const createMark = (at, classId = 1, fields = {}) => ({ at, class_id: classId, origin: "drawn", ...fields });

export const createEvidence = (marks = [], tags = []) => ({ marks, tags, crowds: [] });

export function createTask(id, fields = {}) {
  return {
    id,
    name: `${id}.jpg`,
    url: `api/images/${id}/file`,
    state: "untouched",
    revision: null,
    label: null,
    draft: null,
    draft_version: 0,
    draft_seconds: 0,
    ask: null,
    ...fields,
  };
}

/** Return an outbox entry for a draft. With `covered` in `fields`, it is a submission. */
export function createEntry(token, fields = {}) {
  return {
    token,
    image: 1,
    name: "1.jpg",
    evidence: createEvidence([createMark([5, 5])]),
    active_seconds: 2,
    base_revision: null,
    base_draft: 0,
    ...fields,
  };
}
